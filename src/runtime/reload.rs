//! Notices changed files by reading them again, which a Secret's symlink swap cannot fool.

use std::fmt::Display;
use std::time::Duration;

use prometheus::{IntCounterVec, IntGaugeVec};
use tokio::sync::watch;

use crate::config::Report;
use crate::metrics::Registry;

const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Subject {
    /// cloud.conf, and every file that it leads to.
    Cloud,
    /// The HTTPS listener's certificate and client CA.
    Serving,
    Kubeconfig,
}

impl Subject {
    /// Whether its user tries a change first, and then reports the outcome.
    fn is_tried(self) -> bool {
        self == Self::Cloud
    }
}

#[derive(Clone)]
pub struct Reloads {
    outcomes: IntCounterVec,
    failing: IntGaugeVec,
}

impl Reloads {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            outcomes: registry.counters(
                "openstack_ccm_reloads_total",
                "Changes of files, applied or rejected.",
                &["subject", "outcome"],
            )?,
            failing: registry.gauges(
                "openstack_ccm_reload_failing",
                "1 while changed files cannot be used, and a restart would use them.",
                &["subject"],
            )?,
        })
    }

    /// Loads now, into `report`, and again whenever a file that `load` read has changed.
    pub fn follow<T: Send + Sync + 'static>(
        &self,
        subject: Subject,
        report: &mut Report,
        load: impl Fn(&mut Report) -> Option<T> + Send + 'static,
    ) -> Option<watch::Receiver<T>> {
        let read = move || {
            let mut report = Report::default();
            (load(&mut report), report)
        };
        let (first, found) = read();
        report.merge(found.clone());
        let (sender, receiver) = watch::channel(first?);
        self.failing.with_label_values(&[<&str>::from(subject)]);
        for outcome in ["applied", "rejected"] {
            self.outcomes.with_label_values(&[subject.into(), outcome]);
        }
        let reloads = self.clone();
        // A thread of its own, since a mount can hang.
        std::thread::spawn(move || {
            let mut tolerated_errors = found.deferred_errors.clone();
            let (mut handled, mut previous) = (found.clone(), found);
            while !sender.is_closed() {
                std::thread::sleep(INTERVAL);
                let (value, found) = read();
                // A file that is half written may well parse, so it must first stand still.
                if found == previous && found != handled {
                    let report = found.clone().escalate_new_errors(&tolerated_errors);
                    if report.errors.is_empty() {
                        tolerated_errors.clone_from(&report.deferred_errors);
                    }
                    reloads.offer(subject, value, &report, &sender);
                    handled = found.clone();
                }
                previous = found;
            }
        });
        Some(receiver)
    }

    fn offer<T>(&self, subject: Subject, value: Option<T>, found: &Report, sender: &watch::Sender<T>) {
        found.log_nonfatal();
        let Some(value) = value.filter(|_| found.errors.is_empty()) else {
            return self.rejected(subject, found.errors.join("; "));
        };
        self.failing.with_label_values(&[<&str>::from(subject)]).set(0);
        sender.send_replace(value);
        if !subject.is_tried() {
            self.applied(subject);
        }
    }

    pub fn applied(&self, subject: Subject) {
        tracing::info!(subject = <&str>::from(subject), "reloaded");
        self.count(subject, true);
    }

    pub fn rejected(&self, subject: Subject, error: impl Display) {
        tracing::error!(subject = <&str>::from(subject), %error, "cannot reload; keeping the settings in use");
        self.count(subject, false);
    }

    fn count(&self, subject: Subject, applied: bool) {
        self.outcomes
            .with_label_values(&[subject.into(), if applied { "applied" } else { "rejected" }])
            .inc();
        self.failing.with_label_values(&[<&str>::from(subject)]).set((!applied).into());
    }
}
