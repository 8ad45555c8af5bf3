//! Every method of the descriptors, against every role.

use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor, Value};
use quoron_common::{client::Transport, credentials::Bearer};
use quoron_tests::{Cluster, EXECUTOR_TOKEN};
use tonic::{Code, client::Grpc};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Needs {
    Viewer,
    Operator,
    Admin,
    ClusterAdmin,
    Executor,
}

/// What a method needs, and whether it names a namespace. A new method fails the test until it is here.
fn needs(method: &str) -> (Needs, bool) {
    match method {
        "GetJob" | "ListJobs" | "ListGroups" | "ListMissedSpans" | "GetInstance" | "ListInstances" | "ReadOutput"
        | "WatchInstances" | "ListExecutors" | "GetNamespace" | "ListAuditEvents" | "ListChannels" | "GetOverview" => {
            (Needs::Viewer, true)
        }
        "GetClusterStatus" | "ListNamespaces" | "GetOwnToken" => (Needs::Viewer, false),
        "CreateJob" | "UpdateJob" | "DeleteJob" | "RestoreJob" | "PauseJob" | "ResumeJob" | "ApplyJobs"
        | "TriggerJob" | "BatchTriggerJob" | "ReplayJob" | "BackfillJob" | "CancelBackfill" | "CancelInstance"
        | "RetryInstance" | "DrainExecutor" | "UpdateNamespace" | "TestChannel" => (Needs::Operator, true),
        "CreateToken" | "DeleteChannel" => (Needs::Admin, true),
        "ListTokens" | "RevokeToken" => (Needs::Admin, false),
        "SetClusterPaused" | "TransferLeadership" | "RemoveNode" | "Backup" | "ConfirmClock" => {
            (Needs::ClusterAdmin, false)
        }
        "Work" | "ReportResults" => (Needs::Executor, true),
        "WatchLeadership" => (Needs::Executor, false),
        _ => panic!("say which role {method} needs"),
    }
}

/// A request that names the namespace wherever one can, and is valid enough to reach the check of that.
fn request(descriptor: MessageDescriptor, namespace: &str) -> DynamicMessage {
    let (mut message, text) = (DynamicMessage::new(descriptor.clone()), |text: &str| Value::String(text.into()));
    for field in descriptor.fields() {
        let value = match (field.name(), field.kind().as_message()) {
            ("namespace", _) if namespace == "default" => continue,
            ("namespace" | "namespaces", _) => text(namespace),
            ("name", _) if descriptor.name().contains("Namespace") => text(namespace),
            ("name" | "id" | "incarnation", _) => text(&quoron_common::credentials::unique_id()),
            ("slots", _) => Value::U32(1),
            ("role", _) => Value::EnumNumber(1),
            ("job" | "jobs" | "register" | "token", Some(inner)) => Value::Message(request(inner.clone(), namespace)),
            _ => continue,
        };
        message.set_field(&field, if field.is_list() { Value::List(vec![value]) } else { value });
    }
    message
}

async fn code_of(
    cluster: &Cluster,
    node: usize,
    token: Option<&str>,
    path: &str,
    request: impl prost::Message + 'static,
) -> Code {
    let (channel, codec) =
        (cluster.addresses[node].channel(&Default::default()), tonic_prost::ProstCodec::<_, ()>::default());
    let (requests, path) = (tonic::Request::new(futures::stream::iter([request])), path.parse().unwrap());
    let responses = if let Some(token) = token {
        let mut client = Grpc::new(Transport::new(channel, Bearer::new(&token.parse().unwrap())));
        client.ready().await.unwrap();
        client.streaming(requests, path, codec).await
    } else {
        let mut client = Grpc::new(channel);
        client.ready().await.unwrap();
        client.streaming(requests, path, codec).await
    };
    let first = async { responses?.into_inner().message().await };
    first.await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_method_admits_exactly_the_roles_and_namespaces_that_it_should() {
    let cluster = Cluster::start(3).await;
    let mut tokens = vec![(Needs::Executor, true, EXECUTOR_TOKEN.to_owned())];
    for (role, name, scope) in [
        (Needs::Viewer, "viewer", "ours"),
        (Needs::Operator, "operator", "ours"),
        (Needs::Admin, "admin", "ours"),
        (Needs::Executor, "executor", "ours"),
        (Needs::Viewer, "viewer", "*"),
        (Needs::Operator, "operator", "*"),
        (Needs::ClusterAdmin, "admin", "*"),
    ] {
        let secret =
            cluster.cli(&format!("token create t{} --role {name} --namespaces {scope}", tokens.len())).await.ok();
        tokens.push((role, scope == "*", secret.trim().to_owned()));
    }
    let methods: Vec<MethodDescriptor> =
        quoron_proto::api_pool().services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect();
    for (turn, method) in methods.into_iter().enumerate() {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        let call = async |token, namespace| {
            code_of(&cluster, turn % 3, token, &path, request(method.input(), namespace)).await
        };
        for stranger in [None, Some("wrong"), Some("quoron_wrong"), Some(quoron_tests::CLUSTER_SECRET)] {
            assert_eq!(call(stranger, "ours").await, Code::Unauthenticated, "{path} with {stranger:?}");
        }
        let (needed, is_scoped) = needs(method.name());
        for ((held, has_all, secret), namespace) in
            tokens.iter().flat_map(|token| ["ours", "theirs", "default"].map(|it| (token, it)))
        {
            let has_role = match (*held, needed) {
                (Needs::Admin | Needs::ClusterAdmin | Needs::Executor, Needs::Executor) => true,
                (Needs::Executor, _) | (_, Needs::Executor) => false,
                (held, needed) => held >= needed,
            };
            let is_allowed = has_role && (*has_all || !is_scoped || namespace == "ours");
            let code = call(Some(secret), namespace).await;
            let is_answered = [Code::Ok, Code::NotFound, Code::InvalidArgument].contains(&code);
            assert!(
                if is_allowed { is_answered } else { code == Code::PermissionDenied },
                "{path}, {held:?} in {namespace:?}: {code:?}"
            );
        }
    }

    let source = include_str!("../../proto/quoron/peer/v1/peer_service.proto");
    let peer_methods: Vec<_> = source.split("  rpc ").skip(1).filter_map(|rest| rest.split('(').next()).collect();
    assert!(peer_methods.contains(&"Append"));
    for (method, token) in
        peer_methods.iter().flat_map(|it| [None, Some(quoron_tests::ROOT_TOKEN)].map(|token| (it, token)))
    {
        let path = format!("/quoron.peer.v1.PeerService/{method}");
        assert_eq!(code_of(&cluster, 0, token, &path, ()).await, Code::Unauthenticated, "{path}");
    }
    for (role, has_all, secret) in tokens {
        let metrics =
            reqwest::Client::new().get(format!("http://{}/metrics", cluster.addresses[0])).bearer_auth(secret);
        assert_eq!(metrics.send().await.unwrap().status().is_success(), has_all && role != Needs::Executor);
    }
}

#[tokio::test]
async fn a_token_reaches_no_further_through_a_list_a_quota_or_a_new_token() {
    let cluster = Cluster::start(1).await;
    let admin = cluster.cli("token create lead --role admin --ttl 1h -n ours").await.ok();
    cluster.cli("token create other --role viewer --namespaces ours,theirs").await.ok();
    let as_admin = async |line: &str, input: &str| {
        cluster.cli_with_input(&format!("{line} -n ours --token {}", admin.trim()), input).await
    };
    for foreign in
        ["{name: b, namespace: theirs, handler: h}", "{kind: Group, name: g, namespace: theirs, max_running: 1}"]
    {
        as_admin("apply -f -", &format!("[{{name: a, handler: h}}, {foreign}]"))
            .await
            .fails_with("is not for the namespace");
    }
    as_admin("namespace quota --jobs 5", "").await.fails_with("every namespace");
    as_admin("audit --cluster", "").await.fails_with("every namespace");
    as_admin("token create more --role admin --all-namespaces --ttl 1m", "").await.fails_with("every namespace");
    as_admin("token create longer --role viewer", "").await.fails_with("cannot make one that lasts longer");
    as_admin("token revoke other", "").await.fails_with("there is no token");
    as_admin("token create less --role viewer --ttl 1m", "").await.ok();
    let listed = as_admin("token list", "").await.ok();
    assert!(listed.contains("less") && !listed.contains("other"), "{listed}");
}
