//! Who may call each method, and which node serves it.

use std::{collections::HashMap, sync::LazyLock};

use quoron_proto::api::token::Role::{self, Admin, Executor, Operator, Viewer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// Health and reflection, which reveal nothing about the cluster.
    Open,
    Peer,
    /// The handler checks the namespaces that the request names.
    Namespace(Role),
    /// The token must have every namespace.
    Cluster(Role),
    /// A viewer of every namespace, or the token that is for this alone.
    Metrics,
}

#[derive(Clone, Copy, Debug)]
pub struct Method {
    pub access: Access,
    pub on_leader: bool,
    pub streams_requests: bool,
    pub streams_responses: bool,
}

/// A method that is not listed needs the cluster's admin, so nothing is open by oversight.
fn access_to(method: &str) -> Access {
    match method {
        "Work" | "WatchLeadership" | "ReportResults" => Access::Namespace(Executor),
        "GetJob" | "ListJobs" | "ListGroups" | "ListMissedSpans" | "GetInstance" | "ListInstances" | "ReadOutput"
        | "WatchInstances" | "ListExecutors" | "GetNamespace" | "ListAuditEvents" | "GetClusterStatus"
        | "ListChannels" | "ListNamespaces" | "GetOverview" | "GetOwnToken" => Access::Namespace(Viewer),
        "CreateJob" | "UpdateJob" | "DeleteJob" | "RestoreJob" | "PauseJob" | "ResumeJob" | "ApplyJobs"
        | "TriggerJob" | "BatchTriggerJob" | "ReplayJob" | "BackfillJob" | "CancelBackfill" | "CancelInstance"
        | "RetryInstance" | "DrainExecutor" | "UpdateNamespace" | "TestChannel" => Access::Namespace(Operator),
        "CreateToken" | "ListTokens" | "RevokeToken" | "DeleteChannel" => Access::Namespace(Admin),
        _ => Access::Cluster(Admin),
    }
}

/// The method at an HTTP path.
pub fn at(path: &str) -> Method {
    static PUBLIC: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
        let methods = quoron_proto::api_pool().services().flat_map(|service| service.methods().collect::<Vec<_>>());
        let entries = methods.map(|method| {
            let entry = Method {
                access: access_to(method.name()),
                on_leader: !matches!(method.name(), "GetClusterStatus" | "WatchLeadership" | "GetOwnToken"),
                streams_requests: method.is_client_streaming(),
                streams_responses: method.is_server_streaming(),
            };
            (format!("/{}/{}", method.parent_service().full_name(), method.name()), entry)
        });
        entries.collect()
    });
    PUBLIC.get(path).copied().unwrap_or_else(|| {
        let access = match path.split('/').nth(1).unwrap_or_default() {
            "quoron.peer.v1.PeerService" => Access::Peer,
            "grpc.health.v1.Health"
            | "grpc.reflection.v1.ServerReflection"
            | "grpc.reflection.v1alpha.ServerReflection" => Access::Open,
            "metrics" => Access::Metrics,
            _ => Access::Cluster(Admin),
        };
        let streams_responses = access == Access::Open && !path.ends_with("/Check");
        Method { access, on_leader: false, streams_requests: false, streams_responses }
    })
}
