//! Who may call each method, and which node serves it.

use std::{collections::HashMap, sync::LazyLock};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// Health and reflection, which reveal nothing about the cluster.
    Open,
    Peer,
    Executor,
    Admin,
}

#[derive(Clone, Copy, Debug)]
pub struct Method {
    pub access: Access,
    pub on_leader: bool,
    pub streams_requests: bool,
    pub streams_responses: bool,
}

/// The method at an HTTP/2 path. One that is not listed needs an admin, so nothing is open by oversight.
pub fn at(path: &str) -> Method {
    static PUBLIC: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
        let methods = quoron_proto::api_pool().services().flat_map(|service| service.methods().collect::<Vec<_>>());
        let entries = methods.map(|method| {
            let entry = Method {
                access: if matches!(method.name(), "Work" | "WatchLeadership") {
                    Access::Executor
                } else {
                    Access::Admin
                },
                on_leader: method.parent_service().name() != "ClusterService" || method.name() == "TransferLeadership",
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
            _ => Access::Admin,
        };
        Method { access, on_leader: false, streams_requests: true, streams_responses: true }
    })
}
