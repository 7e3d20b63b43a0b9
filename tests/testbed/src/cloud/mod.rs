//! A simulated OpenStack on real HTTP. `contract` holds it to the real one.

mod exchange;
mod faults;
mod keystone;
mod neutron;
mod neutron_writes;
mod nova;
mod octavia;
mod snapshot;
mod world;

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use uuid::Uuid;

pub use exchange::{Request, Service};
pub use faults::Fault;
pub use keystone::{CREDENTIAL_ID, TRUST_ID, USER_ID};
pub use nova::meta_data;
pub use octavia::Delays;
pub use world::{OTHER_PROJECT, PROJECT, World};

use exchange::Response;
use faults::Rule;

pub const SECRET: &str = "correct-horse-battery";
const WORKERS_PER_SERVICE: usize = 16;
/// Apache's default.
const MAX_REQUEST_LINE: usize = 8190;

pub struct Cloud {
    pub url: String,
    shared: Arc<Shared>,
    listener: AbortHandle,
}

struct Shared {
    world: Mutex<World>,
    rules: Mutex<Vec<Rule>>,
    served: Mutex<Vec<Served>>,
    /// If set, answers take as long as the real services' do, plus this for the network.
    latency: Mutex<Option<Duration>>,
    workers: [Semaphore; 5],
}

#[derive(Clone, Debug)]
pub struct Served {
    /// As it was sent, with any host and prefix.
    pub uri: String,
    pub request: Request,
    pub status: u16,
    pub cost: Duration,
    pub at: std::time::Instant,
}

impl Cloud {
    pub async fn start() -> Self {
        Self::listen(None).await
    }

    pub async fn start_with_tls(config: rustls::ServerConfig) -> Self {
        Self::listen(Some(Arc::new(config).into())).await
    }

    async fn listen(tls: Option<TlsAcceptor>) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, socket.local_addr().unwrap());
        let mut world = World::default();
        world.catalog_url.clone_from(&url);
        let (rules, served, latency) = Default::default();
        let workers = [(); 5].map(|()| Semaphore::new(WORKERS_PER_SERVICE));
        let shared = Arc::new(Shared { world: world.into(), rules, served, latency, workers });
        let listener = tokio::spawn(accept(socket, tls, shared.clone())).abort_handle();
        Self { url, shared, listener }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared
            .world
            .try_lock_for(Duration::from_secs(30))
            .expect("one statement asks for the world twice")
    }

    pub fn auth_url(&self) -> String {
        format!("{}/identity/v3", self.url)
    }

    /// What a guest would see at the metadata address.
    pub fn metadata_url(&self, server: Uuid) -> String {
        format!("{}/metadata/{server}", self.url)
    }

    pub fn meta_data(&self, server: Uuid) -> String {
        nova::meta_data(&self.world(), server).to_string()
    }

    /// A cloud.conf for the user and project `demo`.
    pub fn conf(&self) -> String {
        self.conf_with(&format!("username=demo\npassword={SECRET}\ntenant-name=demo\ndomain-name=Default"))
    }

    pub fn conf_with(&self, login: &str) -> String {
        format!("[Global]\nauth-url={}\nregion=RegionOne\n{login}\n", self.auth_url())
    }

    pub fn use_measured_latency(&self, network: Duration) {
        *self.shared.latency.lock() = Some(network);
    }

    pub fn inject(&self, fault: Fault, applies: impl Fn(&Request) -> bool + Send + 'static) {
        self.inject_times(usize::MAX, fault, applies);
    }

    pub fn inject_times(
        &self,
        times: usize,
        fault: Fault,
        applies: impl Fn(&Request) -> bool + Send + 'static,
    ) {
        self.shared.rules.lock().push(Rule { applies: Box::new(applies), fault, times });
    }

    /// With Neutron down, Nova cannot show a server's security groups, and so fails too.
    pub fn stop_neutron(&self) {
        self.inject(Fault::Html(503), |request| request.service == Service::Neutron);
        let alive: Vec<_> = self
            .world()
            .servers
            .values()
            .filter(|server| server.status != "DELETED")
            .map(|server| server.id.to_string())
            .collect();
        self.inject(Fault::Own(500), move |request| match request.segments()[..] {
            [_, "servers", id] => id == "detail" || alive.iter().any(|alive| alive == id),
            _ => false,
        });
    }

    pub fn heal(&self) {
        self.shared.rules.lock().clear();
    }

    pub fn served(&self) -> Vec<Served> {
        self.shared.served.lock().clone()
    }

    pub fn count(&self, which: impl Fn(&Request) -> bool) -> usize {
        self.shared.served.lock().iter().filter(|served| which(&served.request)).count()
    }

    pub fn writes(&self) -> usize {
        self.count(Request::is_write)
    }

    pub fn logins(&self) -> usize {
        self.count(|request| request.service == Service::Keystone)
    }

    /// What the real services would have spent on the requests so far.
    pub fn work(&self) -> Duration {
        self.shared.served.lock().iter().map(|served| served.cost).sum()
    }

    pub fn forget_requests(&self) {
        self.shared.served.lock().clear();
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn accept(socket: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = socket.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (tls, shared) = (tls.clone(), shared.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let Some(tls) = tls else { return speak(stream, &shared).await };
            if let Ok(stream) = tls.accept(stream).await {
                speak(stream, &shared).await;
            }
        });
    }
}

async fn speak(stream: impl AsyncRead + AsyncWrite + Unpin, shared: &Shared) {
    let service = hyper::service::service_fn(|request| async {
        let Response { status, mut headers, body, .. } = shared.respond(request).await;
        if !headers.iter().any(|(name, _)| *name == "content-length") {
            headers.push(("content-length", body.len().to_string()));
        }
        let builder =
            headers.into_iter().fold(hyper::Response::builder().status(status), |builder, (name, value)| {
                builder.header(name, value)
            });
        builder.body(StreamBody::new(futures::stream::iter([Ok::<_, !>(Frame::data(Bytes::from(body)))])))
    });
    _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

impl Shared {
    async fn respond(&self, request: hyper::Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let whole = head.uri.path().trim_start_matches("/internal");
        // The second region has the same services, and none of the servers.
        let (in_region_two, whole) = whole.strip_prefix("/two").map_or((false, whole), |rest| (true, rest));
        let prefixes = [
            ("/identity", Service::Keystone),
            ("/compute", Service::Nova),
            ("/network", Service::Neutron),
            ("/load-balancer", Service::Octavia),
            ("", Service::Other),
        ];
        let (service, path) = prefixes
            .into_iter()
            .find_map(|(prefix, service)| Some((service, whole.strip_prefix(prefix)?)))
            .unwrap();
        let request = Request {
            service,
            method: head.method.to_string(),
            path: path.into(),
            query: url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            headers: head.headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        };
        let uri = head.uri.to_string();
        let fault = self.rules.lock().iter_mut().find(|rule| rule.times > 0 && (rule.applies)(&request)).map(
            |rule| {
                rule.times -= 1;
                rule.fault.clone()
            },
        );
        let honest = |request: &Request| answer(&mut self.world.lock(), request, in_region_two);
        let response = match &fault {
            _ if uri.len() + "GET  HTTP/1.1".len() > MAX_REQUEST_LINE => {
                Fault::Html(414).apply(&request, honest)
            }
            Some(fault) => fault.apply(&request, honest),
            None => honest(&request),
        };
        self.served.lock().push(Served {
            uri,
            request,
            status: response.status,
            cost: response.cost,
            at: std::time::Instant::now(),
        });

        match fault {
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            _ => {}
        }
        let latency = *self.latency.lock();
        if let Some(network) = latency {
            tokio::time::sleep(network).await;
            let _worker = self.workers[service as usize].acquire().await;
            tokio::time::sleep(response.cost).await;
        }
        response
    }
}

fn answer(world: &mut World, request: &Request, in_region_two: bool) -> Response {
    octavia::settle(world);
    let project = world
        .project_of(request.header("x-auth-token"))
        .map(|project| if in_region_two { String::new() } else { project });
    match (request.service, &request.segments()[..], project) {
        (Service::Keystone, ..) => keystone::answer(world, request),
        (Service::Other, ["metadata", id, "openstack", _, "meta_data.json"], _) => {
            Response::json(200, nova::meta_data(world, id.parse().unwrap()))
        }
        (Service::Other, ["image", "v2", "images"], _) => {
            Response::json(200, json!({"images": [{"id": Uuid::max()}]}))
        }
        (Service::Other, ["key-manager", "v1", _, id], Some(_))
            if world.certificates.contains(&id.parse().unwrap()) =>
        {
            Response::json(200, json!({"status": "ACTIVE"}))
        }
        (Service::Other, ["key-manager", ..], _) => Response::json(
            404,
            json!({"code": 404, "title": "Not Found", "description": "Secret not found."}),
        ),
        (Service::Octavia, [] | [""], _) => octavia::versions(world),
        (Service::Other, ..) => Response::text(404, "<html>Not Found</html>"),
        (Service::Neutron, [] | [""], _) => neutron::versions(&world.catalog_url),
        (.., None) => Response::unauthorised(),
        (Service::Nova, _, Some(project)) => nova::answer(world, request, &project),
        (Service::Octavia, _, Some(project)) => octavia::answer(world, request, &project),
        (Service::Neutron, _, Some(project)) => neutron::answer(world, request, &project),
    }
}
