//! The executor stream, the SDK and the sidecar.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use quoron_executor::{Attempt, Executor, Status};
use quoron_proto::api::{
    self,
    attempt::Outcome,
    executor_service_server::{ExecutorService, ExecutorServiceServer},
    instance::State,
};
use quoron_tests::{Cluster, EXECUTOR_TOKEN, Output, free_address, until};
use rustix::process::Signal;
use tokio::{sync::Semaphore, time::Instant};
use tonic::{Request, Response, Streaming};

#[tokio::test]
async fn a_command_gets_its_facts_as_data_and_none_of_the_executors_credentials() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &["--allow-commands"]).await;
    let command = "env | grep -e ^QUORON_ -e ^COLOUR= > env.txt";
    cluster.apply(&format!("{{name: env, command: '{command}', timezone: Asia/Shanghai, env: {{COLOUR: red}}, params: {{kept: 1, user-name: x}}}}")).await;
    let id = cluster.cli("run env --param user-name=$(id);`id`").await.ok();
    assert_eq!(cluster.ended(id.trim()).await.state(), State::Succeeded);
    let seen = std::fs::read_to_string(cluster.home().join("env.txt")).unwrap();
    let instance_line = format!("QUORON_INSTANCE={id}");
    for expected in [
        "QUORON_JOB=env\n",
        &instance_line,
        "QUORON_ATTEMPT=1\n",
        "+08:00\n",
        "COLOUR=red\n",
        "_KEPT=1\n",
        "_USER_NAME=$(id);`id`\n",
    ] {
        assert!(seen.contains(expected), "{expected} is not in {seen}");
    }
    assert!(!seen.contains(EXECUTOR_TOKEN));
}

#[tokio::test]
async fn a_failed_command_reports_why_with_the_end_of_its_output() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &["--allow-commands"]).await;
    cluster
        .apply(
            "[{name: fails, command: 'seq 5000; echo oops >&2; exit 3'}, {name: absent, command: [no-such-program]}]",
        )
        .await;
    let instance = cluster.ended(&cluster.trigger("fails").await).await;
    assert_eq!((instance.state(), &*instance.reason), (State::Failed, "failed on a: exit code 3"));
    let tail = &instance.shards[0].attempts[0].output_tail;
    assert!(tail.len() == 4096 && tail.ends_with(b"5000\noops\n"));
    cluster.cli("run absent --wait").await.fails_with("cannot start \"no-such-program\"");
}

#[tokio::test]
async fn a_killed_executor_is_deregistered_and_its_attempt_moves() {
    let cluster = Cluster::start(3).await;
    let mut first = cluster.sidecar("first", &["--allow-commands"]).await;
    cluster.apply("{name: moves, command: 'touch started; [ $QUORON_ATTEMPT = 2 ] || sleep 5'}").await;
    let id = cluster.trigger("moves").await;
    until("it runs", async || cluster.home().join("started").exists()).await;
    first.kill().await;
    let _second = cluster.sidecar("second", &["--allow-commands"]).await;

    let instance = cluster.ended(&id).await;
    let attempts: Vec<_> =
        instance.shards[0].attempts.iter().map(|attempt| (&*attempt.executor, attempt.outcome())).collect();
    assert_eq!(attempts, [("first", Outcome::Lost), ("second", Outcome::Succeeded)]);
    assert_eq!(cluster.executors().await.iter().map(|executor| &*executor.id).collect::<Vec<_>>(), ["second"]);
}

#[tokio::test]
async fn a_silent_executor_gets_no_work_until_it_is_heard_again() {
    let cluster = Cluster::start(1).await;
    let sidecar = cluster.sidecar("a", &["--allow-commands"]).await;
    cluster.apply("{name: quick, command: 'true'}").await;
    sidecar.signal(Signal::STOP);
    until("it is set aside", async || cluster.executors().await[0].state() == api::executor::State::Unreachable).await;
    let id = cluster.trigger("quick").await;
    assert_eq!(cluster.instance(&id).await.state(), State::Waiting);
    sidecar.signal(Signal::CONT);
    assert_eq!(cluster.ended(&id).await.state(), State::Succeeded);
}

#[tokio::test]
async fn running_work_is_adopted_after_a_failover_and_results_wait_out_an_outage() {
    let mut cluster = Cluster::start(3).await;
    let (gate, starts) = (Arc::new(Semaphore::new(0)), Arc::new(Mutex::new(0)));
    let handler = {
        let (gate, starts) = (Arc::clone(&gate), Arc::clone(&starts));
        move |_: Attempt| {
            *starts.lock() += 1;
            let gate = Arc::clone(&gate);
            async move {
                gate.acquire().await?.forget();
                Ok(())
            }
        }
    };
    tokio::spawn(cluster.executor().slots(2).handler("gated", handler).run_until(std::future::pending()));
    cluster.apply("[{name: a, handler: gated}, {name: b, handler: gated}, {name: c, handler: gated}]").await;
    let ids = [cluster.trigger("a").await, cluster.trigger("b").await, cluster.trigger("c").await];
    until("both slots are taken", async || *starts.lock() == 2).await;
    assert!(cluster.instance(&ids[2]).await.reason.contains("a free slot"));

    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;
    gate.add_permits(1);
    until("the third has the freed slot", async || *starts.lock() == 3).await;
    cluster.kill_all().await;
    gate.add_permits(2);
    until("the work is done", async || gate.available_permits() == 0).await;
    cluster.restart_all();
    for id in ids {
        let instance = cluster.ended(&id).await;
        assert_eq!((instance.state(), instance.shards[0].attempts.len()), (State::Succeeded, 1));
    }
    assert_eq!(*starts.lock(), 3);
}

#[tokio::test]
async fn an_executor_with_a_wrong_token_or_a_taken_id_says_so_and_exits() {
    let cluster = Cluster::start(1).await;
    let mut wrong = cluster.sidecar_command("a");
    Output::of(wrong.arg("--allow-commands").env("QUORON_TOKEN", "wrong"), "")
        .await
        .fails_with("the token is not valid");

    let mut first = cluster.sidecar("a", &["--allow-commands"]).await;
    let _second = quoron_tests::Recorder::start(cluster.executor().id("a")).await;
    assert!(!first.exit().await.success());
    assert!(first.log().contains("another process has registered"));
}

/// Accepts each stream, and closes it at once.
struct Slammer(Arc<Mutex<Vec<Instant>>>);

#[tonic::async_trait]
impl ExecutorService for Slammer {
    type WorkStream = BoxStream<'static, Result<api::WorkResponse, tonic::Status>>;

    async fn work(&self, _: Request<Streaming<api::WorkRequest>>) -> Result<Response<Self::WorkStream>, tonic::Status> {
        let mut calls = self.0.lock();
        calls.push(Instant::now());
        // Every other time it even says welcome first.
        let welcome = api::WorkResponse { welcome: Some(api::Welcome::default()), ..Default::default() };
        Ok(Response::new(futures::stream::iter([Ok(welcome)]).take(calls.len() % 2).boxed()))
    }

    async fn drain_executor(
        &self,
        _: Request<api::DrainExecutorRequest>,
    ) -> Result<Response<api::Executor>, tonic::Status> {
        Err(tonic::Status::unimplemented(""))
    }

    async fn report_results(
        &self,
        _: Request<api::ReportResultsRequest>,
    ) -> Result<Response<api::ReportResultsResponse>, tonic::Status> {
        Err(tonic::Status::unimplemented(""))
    }

    async fn list_executors(
        &self,
        _: Request<api::ListExecutorsRequest>,
    ) -> Result<Response<api::ListExecutorsResponse>, tonic::Status> {
        Err(tonic::Status::unimplemented(""))
    }
}

#[tokio::test]
async fn a_node_that_closes_each_stream_is_retried_for_ever_with_backoff() {
    let (address, calls) = (free_address(), Arc::new(Mutex::new(Vec::new())));
    let server =
        tonic::transport::Server::builder().add_service(ExecutorServiceServer::new(Slammer(Arc::clone(&calls))));
    tokio::spawn(server.serve(address.to_string().parse().unwrap()));
    let executor = Executor::new([address], EXECUTOR_TOKEN.parse().unwrap());
    let status = executor.status();
    let running = tokio::spawn(executor.run_until(std::future::pending()));

    until("it has tried ten times", async || calls.lock().len() >= 10).await;
    let times = calls.lock().clone();
    let gap = times[9] - times[8];
    assert!(gap.as_millis() >= 500, "it has not backed off: {gap:?}");
    let says_why =
        async || matches!(&*status.borrow(), Status::Connecting(Some(why)) if why.contains("closed the stream"));
    until("its status says why it is not connected", says_why).await;
    assert!(!running.is_finished());
}
