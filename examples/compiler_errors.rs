//! What the compiler says about common mistakes.

use std::process::Command;

const PRELUDE: &str = r#"
    use dq_postgres::*;
    const JOBS: Topic<u32> = Topic::new("jobs");
    async fn queries(_: Delivery<u32>) -> Result<(), sqlx::Error> { Ok(()) }
"#;

/// The errors for `statement`, checked against the build of dq-postgres beside this test.
fn errors_of(statement: &str) -> String {
    let dependencies = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let library = std::fs::read_dir(&dependencies)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("libdq_postgres-"))
        .filter(|path| path.extension().is_some_and(|extension| extension == "rlib"))
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let function =
        "async fn f(queue: Queue, tx: &mut sqlx::PgConnection, job: Delivery<u32>, ack: Ack) -> Result<()>";
    std::fs::write(folder.path().join("lib.rs"), format!("{PRELUDE} {function} {{ {statement}; Ok(()) }}"))
        .unwrap();
    let output = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--allow=warnings", "--out-dir"])
        .args([folder.path(), &folder.path().join("lib.rs")])
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!("--extern=dq_postgres={}", library.display()))
        .output()
        .unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn another_error_type_is_explained() {
    let errors = errors_of("JOBS.handle(queries)");
    assert!(
        errors.contains("a handler must return `HandlerResult`") && errors.contains("sqlx::Error"),
        "{errors}"
    );
    assert_eq!(errors_of("JOBS.handle(|delivery| async move { Ok(queries(delivery).await?) })"), "");
}

#[test]
fn a_misplaced_in_tx_is_explained() {
    for statement in ["queue.send(&JOBS, &1).await?.in_tx(tx)", "ack.in_tx(tx)"] {
        let errors = errors_of(statement);
        assert!(
            errors.contains("cannot be part of a transaction") && errors.contains("comes last before"),
            "{errors}"
        );
    }
    assert_eq!(errors_of("queue.send(&JOBS, &1).in_tx(tx).await?; job.meta().ack().in_tx(tx).await?"), "");
}
