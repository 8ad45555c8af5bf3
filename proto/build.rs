//! Compiles the .proto files with protox, so that a build needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=quoron");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let grpc = env::var_os("CARGO_FEATURE_GRPC").is_some();

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(files_in("quoron/v1")?)?;
    // Reflection shows the public API alone.
    fs::write(out.join("api.binpb"), compiler.encode_file_descriptor_set())?;
    compiler.open_files(files_in("quoron/store/v1")?)?.open_files(files_in("quoron/peer/v1")?)?;

    tonic_prost_build::configure()
        .build_client(grpc)
        .build_server(grpc)
        .build_transport(false)
        // Ordered maps encode alike on every replica.
        .btree_map(".")
        .bytes(".quoron.store")
        .bytes(".quoron.peer")
        .boxed(".quoron.store.v1.Reply.result.job")
        .boxed(".quoron.store.v1.Reply.result.instance")
        .boxed(".quoron.store.v1.Command.action.register")
        .boxed(".quoron.store.v1.Job.extras")
        .boxed(".quoron.store.v1.SnapshotItem.item.channel")
        .boxed(".quoron.store.v1.Command.audit")
        .boxed(".quoron.store.v1.Command.action.create_token")
        .boxed(".quoron.store.v1.Reply.result.created_token")
        .boxed(".quoron.store.v1.Archived.item.audit")
        .boxed(".quoron.store.v1.Shard.extras")
        .boxed(".quoron.store.v1.Reply.result.executor")
        .boxed(".quoron.v1.JobStatus.missed_span")
        .boxed(".quoron.v1.Job.http")
        .boxed(".quoron.v1.Job.status")
        .boxed(".quoron.v1.AppliedJob.previous")
        .boxed(".quoron.v1.Assignment.http")
        .boxed(".quoron.store.v1.Instance.extras")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

fn files_in(directory: &str) -> std::io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}
