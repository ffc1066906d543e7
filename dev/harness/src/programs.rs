//! Finding and running the servers' programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub(crate) fn redis_server() -> PathBuf {
    setting("DQ_TEST_REDIS_SERVER")
        .map(PathBuf::from)
        .or_else(|| find("redis-server"))
        .or_else(|| find("valkey-server"))
        .unwrap_or_else(|| missing("redis-server", "DQ_TEST_REDIS_SERVER"))
}

/// The client that came with the server, or else any.
pub(crate) fn redis_cli() -> PathBuf {
    const NAMES: [&str; 2] = ["redis-cli", "valkey-cli"];
    let server = redis_server();
    let beside_server = NAMES.map(|name| server.with_file_name(name)).into_iter().find(|path| path.is_file());
    beside_server
        .or_else(|| NAMES.into_iter().find_map(find))
        .unwrap_or_else(|| missing("redis-cli", "DQ_TEST_REDIS_SERVER"))
}

pub(crate) fn postgres(program: &str) -> PathBuf {
    setting("DQ_TEST_POSTGRES_BIN")
        .map(PathBuf::from)
        .or_else(newest_debian_postgres)
        .map(|directory| directory.join(program))
        .or_else(|| find(program))
        .unwrap_or_else(|| missing(program, "DQ_TEST_POSTGRES_BIN"))
}

pub(crate) fn pgbouncer() -> PathBuf {
    setting("DQ_TEST_PGBOUNCER")
        .map(PathBuf::from)
        .or_else(|| find("pgbouncer"))
        .unwrap_or_else(|| missing("pgbouncer", "DQ_TEST_PGBOUNCER"))
}

pub(crate) fn chromedriver() -> PathBuf {
    setting("DQ_TEST_CHROMEDRIVER")
        .map(PathBuf::from)
        .or_else(|| find("chromedriver"))
        .unwrap_or_else(|| missing("chromedriver", "DQ_TEST_CHROMEDRIVER"))
}

/// An environment variable, unless it is empty.
pub(crate) fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Runs a command that must succeed, and returns its output without the last line break.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    try_run(command).unwrap_or_else(|why| panic!("{command:?} failed: {why}"))
}

pub(crate) fn try_run(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    let printed = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
    if output.status.success() {
        Ok(printed)
    } else {
        Err(format!("{}\n{printed}\n{}", output.status, String::from_utf8_lossy(&output.stderr)))
    }
}

fn newest_debian_postgres() -> Option<PathBuf> {
    let versions = Path::new("/usr/lib/postgresql").read_dir().ok()?.flatten();
    versions
        .filter(|version| version.path().join("bin/initdb").is_file())
        .max_by_key(|version| version.file_name().to_string_lossy().parse::<u32>().ok())
        .map(|version| version.path().join("bin"))
}

fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian has pgbouncer in /usr/sbin, which only root's PATH names.
    let directories = env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    directories.map(|directory| directory.join(program)).find(|candidate| candidate.is_file())
}

fn missing(program: &str, variable: &str) -> ! {
    panic!("cannot find {program}: run scripts/install-servers, or set {variable}")
}
