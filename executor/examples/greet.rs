//! An executor with one handler. It reads `QUORON_SERVER` and `QUORON_TOKEN`.

use quoron_executor::{Attempt, Executor};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let greet = |attempt: Attempt| async move {
        attempt.log(format!("hello, {}", attempt.param("name").unwrap_or("world")));
        Ok(())
    };
    Ok(Executor::from_env()?.handler("greet", greet).run().await?)
}
