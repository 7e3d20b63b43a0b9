//! Ways for the simulated cloud, or something in front of it, to misbehave.

use std::time::Duration;

use serde_json::{Value, json};

use super::exchange::{Request, Response, Service, next_link};
use super::nova;

#[derive(Clone, Debug)]
pub enum Fault {
    /// A proxy's page.
    Html(u16),
    Json(u16, Value),
    /// In the service's own format.
    Own(u16),
    /// A gateway's JSON error, shaped much like Nova's.
    NotFoundQuotingThePath,
    RetryAfter(u16, u64),
    /// With its status and its location.
    Redirect(u16, String),
    /// The answer is made at once, and sent late.
    Delay(Duration),
    Hang,
    /// The connection closes before the announced length.
    Truncated,
    Garbage,
    EmptyLists,
    /// A list loses its last item and its link, as Nova's can while servers are being created.
    ShortPage,
    /// Every list ignores its marker, and says that there is more.
    RepeatingPage,
    /// Every list has a new last item, and says that there is more.
    EndlessPages,
    /// A body of so many bytes.
    Huge(usize),
}

pub(super) struct Rule {
    pub applies: Box<dyn Fn(&Request) -> bool + Send>,
    pub fault: Fault,
    pub times: usize,
}

impl Fault {
    pub(super) fn apply(&self, request: &Request, honest: impl FnOnce(&Request) -> Response) -> Response {
        match self {
            Self::Html(status) => {
                Response::text(*status, format!("<html><body><h1>{status}</h1></body></html>"))
            }
            Self::Json(status, body) => Response::json(*status, body),
            Self::NotFoundQuotingThePath => {
                Response::json(404, json!({"fault": {"message": format!("no route for {}", request.path)}}))
            }
            Self::Own(status) => own(request.service, *status),
            Self::RetryAfter(status, seconds) => own(request.service, *status).header("retry-after", seconds),
            Self::Redirect(status, url) => Response::text(*status, "").header("location", url),
            Self::Delay(_) | Self::Hang => honest(request),
            Self::Truncated => {
                let response = honest(request);
                let length = response.body.len() + 100;
                response.header("content-length", length)
            }
            Self::Garbage => Response { body: r#"{"server": {"id": "#.into(), ..honest(request) },
            Self::Huge(bytes) => Response { body: " ".repeat(*bytes), ..honest(request) },
            Self::EmptyLists => edit_list(honest(request), |_, _, items| items.clear()),
            Self::ShortPage => edit_list(honest(request), |_, _, items| drop(items.pop())),
            Self::RepeatingPage | Self::EndlessPages => {
                let query = request.query.iter().filter(|(key, _)| key != "marker").cloned().collect();
                edit_list(honest(&Request { query, ..request.clone() }), |body, kind, items| {
                    if matches!(self, Self::EndlessPages) {
                        *items = vec![json!({"id": uuid::Uuid::new_v4(), "name": "another"})];
                    }
                    let last = items.last().and_then(|item| item["id"].as_str()).unwrap_or_default();
                    body[format!("{kind}_links")] = next_link(request, last);
                })
            }
        }
    }
}

fn own(service: Service, status: u16) -> Response {
    let message = "The server is in trouble.";
    match (service, status) {
        (_, 401) => Response::unauthorised(),
        (Service::Nova, 500) => nova::internal_error(),
        (Service::Nova, _) => Response::json(
            status,
            json!({if status == 403 { "forbidden" } else { "computeFault" }: {"code": status, "message": message}}),
        ),
        (Service::Neutron, _) => Response::json(
            status,
            json!({"NeutronError": {"type": "ServiceError", "message": message, "detail": ""}}),
        ),
        (Service::Octavia, _) => {
            Response::json(status, json!({"faultcode": "Server", "faultstring": message}))
        }
        _ => Response::json(status, json!({"error": {"code": status, "message": message}})),
    }
}

fn edit_list(response: Response, edit: impl FnOnce(&mut Value, &str, &mut Vec<Value>)) -> Response {
    let listed: Value = serde_json::from_str(&response.body).unwrap_or_default();
    let kinds = [
        "servers",
        "ports",
        "networks",
        "floatingips",
        "security_groups",
        "loadbalancers",
        "listeners",
        "pools",
    ];
    let Some((kind, mut items)) =
        kinds.into_iter().find_map(|kind| Some((kind, listed[kind].as_array()?.clone())))
    else {
        return response;
    };
    let mut body = json!({});
    edit(&mut body, kind, &mut items);
    body[kind] = Value::Array(items);
    Response { body: body.to_string(), ..response }
}
