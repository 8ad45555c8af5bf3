//! One executor, as the cluster sees it: a gateway whose health is that of the executor.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use quoron_common::{LEASE, time};
use tokio::{
    sync::{RwLock, watch},
    time::Instant,
};

use super::{
    Shared,
    logs::{self, Cursors},
    remote::{Reach, Remote, reach_of},
    run,
    wire::{Call, SUCCESS, to_text},
};
use crate::{Health, Status, executor::boxed};

/// Executors register every 30 seconds.
const REGISTRATION_LIFE: Duration = Duration::from_secs(90);
const BEAT: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

pub struct Member {
    pub shared: Arc<Shared>,
    pub group: String,
    pub remote: Remote,
    standing: Mutex<Standing>,
    /// For each `jobId` in use, the token of the latest attempt under it.
    pub lanes: Mutex<HashMap<i32, u64>>,
    /// A run is sent under a share of it and a kill under all, so that a kill cannot hit the next run of its `jobId`.
    pub sending: RwLock<()>,
    pub cursors: Cursors,
}

struct Standing {
    registered_until: Instant,
    last_answer: Instant,
    /// When its process was last found to be gone.
    last_death: Option<Instant>,
    last_failure: Option<Instant>,
    last_end_of_a_sibling: Option<Instant>,
    health: Option<Health>,
    status: Option<watch::Receiver<Status>>,
}

impl Member {
    pub fn new(shared: Arc<Shared>, group: String, remote: Remote) -> Self {
        let now = Instant::now();
        let standing = Mutex::new(Standing {
            registered_until: now + REGISTRATION_LIFE,
            last_answer: now,
            last_death: None,
            last_failure: None,
            last_end_of_a_sibling: None,
            health: None,
            status: None,
        });
        Self {
            shared,
            group,
            remote,
            standing,
            lanes: Mutex::default(),
            sending: RwLock::default(),
            cursors: Cursors::default(),
        }
    }

    pub fn renew(&self) {
        self.standing.lock().registered_until = Instant::now() + REGISTRATION_LIFE;
    }

    pub fn dismiss(&self) {
        self.standing.lock().registered_until = Instant::now();
        self.set_health(Ok(()));
    }

    pub fn is_registered(&self) -> bool {
        self.standing.lock().registered_until > Instant::now()
    }

    pub fn has_died_since(&self, time: Instant) -> bool {
        self.standing.lock().last_death > Some(time)
    }

    pub fn has_failed_since(&self, time: Instant) -> bool {
        self.standing.lock().last_failure > Some(time)
    }

    pub fn has_a_sibling_ended_since(&self, time: Instant) -> bool {
        self.standing.lock().last_end_of_a_sibling > Some(time)
    }

    pub fn note_that_a_sibling_ended(&self) {
        self.standing.lock().last_end_of_a_sibling = Some(Instant::now());
    }

    /// To the cluster.
    pub fn is_connected(&self) -> bool {
        self.standing.lock().status.as_ref().is_some_and(|it| matches!(*it.borrow(), Status::Connected(_)))
    }

    pub fn has_outlasted_its_lease(&self) -> bool {
        self.standing.lock().last_answer.elapsed() > time::to_std(LEASE)
    }

    pub fn note_failure(&self, error: &anyhow::Error) {
        self.standing.lock().last_failure = Some(Instant::now());
        if reach_of(error) == Reach::Refused {
            self.standing.lock().last_death = Some(Instant::now());
        }
        self.set_health(Err(format!("it does not answer: {}", error.root_cause())));
    }

    fn set_health(&self, health: Result<(), String>) {
        let health = if self.is_registered() { health } else { Err("it is no longer registered".to_owned()) };
        self.standing.lock().health.iter().for_each(|it| it.set(health.clone()));
    }

    /// Returns when the executor has gone, or the cluster has refused or replaced this process.
    pub async fn serve(self: &Arc<Self>, pause: Duration) {
        let (settings, member) = (&self.shared.settings, Arc::clone(self));
        let work = move |attempt| run::see_through(Arc::clone(&member), attempt);
        let (id, member) = (format!("{}@{}", self.group, self.remote.target), Arc::clone(self));
        let executor =
            settings.cluster.executor().id(&id).group(&self.group).slots(settings.slots).any_handler(work.clone());
        let mut executor =
            executor.gateway(&self.shared.lock_id, move |wanted| logs::read(Arc::clone(&member), wanted));
        executor.handlers_mut().commands = settings.allow_glue.then(|| boxed(work));
        self.standing.lock().health = Some(executor.health());
        self.standing.lock().status = Some(executor.status());
        self.set_health(Err("it has not been asked yet".to_owned()));

        let gone = async {
            tokio::time::sleep(pause).await;
            while self.is_registered() || !self.lanes.lock().is_empty() {
                self.beat().await;
                tokio::time::sleep(BEAT).await;
            }
        };
        if let Err(error) = executor.run_until(gone).await {
            tracing::warn!(id, "{error}");
            tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
        }
    }

    async fn beat(&self) {
        match self.remote.call(Call::Beat {}).await {
            Err(error) => self.note_failure(&error),
            Ok(reply) if reply.code != SUCCESS => {
                self.set_health(Err(format!("it refuses the bridge: {}", to_text(reply.msg))))
            }
            Ok(_) => {
                self.standing.lock().last_answer = Instant::now();
                self.set_health(Ok(()));
            }
        }
    }
}
