//! The namespaces that each request names. A handler gets its message only once they are checked.

use std::sync::Arc;

use quoron_common::or_default;
use quoron_core::access;
use quoron_proto::api;
use tonic::{Request, Status};

use super::{auth::Caller, to_status};

pub trait Scoped {
    fn namespaces(&self) -> impl Iterator<Item = &str>;
}

macro_rules! scoped {
    ($($request:ident),* => |$it:ident| $namespaces:expr) => {$(
        impl Scoped for api::$request {
            fn namespaces(&self) -> impl Iterator<Item = &str> {
                let $it = self;
                IntoIterator::into_iter($namespaces).map(or_default)
            }
        }
    )*};
}

scoped!(
    GetJobRequest, ListJobsRequest, DeleteJobRequest, RestoreJobRequest, PauseJobRequest, ResumeJobRequest,
    ListGroupsRequest, TriggerJobRequest, BatchTriggerJobRequest, ListMissedSpansRequest, ReplayJobRequest,
    BackfillJobRequest, CancelBackfillRequest, GetInstanceRequest, ListInstancesRequest, CancelInstanceRequest,
    RetryInstanceRequest, ReadOutputRequest, WatchInstancesRequest, ListExecutorsRequest, DrainExecutorRequest,
    ListAuditEventsRequest, GetOverviewRequest, ReportResultsRequest, ListChannelsRequest, TestChannelRequest, DeleteChannelRequest
    => |it| [&*it.namespace]
);
scoped!(CreateJobRequest, UpdateJobRequest => |it| [it.job.as_ref().map_or("", |job| &job.namespace)]);
scoped!(GetNamespaceRequest, UpdateNamespaceRequest => |it| [&*it.name]);
scoped!(ApplyJobsRequest => |it| {
    let jobs = it.jobs.iter().chain(&it.deletions).map(|job| &*job.namespace);
    jobs.chain(it.groups.iter().map(|group| &*group.namespace)).chain(it.channels.iter().map(|channel| &*channel.namespace))
});
// The router has checked these, or else the rules for tokens do.
scoped!(
    SetClusterPausedRequest, RemoveNodeRequest, TransferLeadershipRequest, BackupRequest, ConfirmClockRequest,
    CreateTokenRequest, RevokeTokenRequest
    => |_it| std::iter::empty()
);

pub fn token_of<M>(request: &Request<M>) -> Result<Arc<api::Token>, Status> {
    let caller = request.extensions().get::<Caller>().ok_or_else(|| Status::internal("the call has no caller"))?;
    Ok(Arc::clone(&caller.token))
}

pub fn admit<M: Scoped>(request: Request<M>) -> Result<M, Status> {
    let (token, message) = (token_of(&request)?, request.into_inner());
    message.namespaces().try_for_each(|namespace| access::check_namespace(&token, namespace)).map_err(to_status)?;
    Ok(message)
}
