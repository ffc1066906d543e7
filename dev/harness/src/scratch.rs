//! A server's temporary directory, and the user that it belongs to.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::programs::run;
use crate::unique_name;
use crate::watchdog::Watchdog;

/// A killed Postgres leaves a System V memory segment behind, which line 7 of its lock file names. Removal is
/// tried again because a server that is being killed at the same moment may still add a file.
const REMOVE: &str = r#"
set -- "$1" $(sed -n 7p "$1/data/postmaster.pid")
[ -z "$3" ] || ipcrm -m "$3"
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"#;

#[derive(Debug)]
pub(crate) struct Scratch {
    directory: PathBuf,
    /// User and group ids, where they are not this process's own.
    owner: Option<(u32, u32)>,
    _remover: Watchdog,
}

impl Scratch {
    pub(crate) fn new(label: &str) -> Self {
        let directory = std::env::temp_dir().join(unique_name(&format!("dq_{label}")));
        DirBuilder::new().mode(0o700).create(&directory).expect("cannot create a temporary directory");
        Self { _remover: Watchdog::new(REMOVE, &directory), directory, owner: None }
    }

    /// For programs that refuse to run as root: under root, the directory and its commands are `nobody`'s.
    pub(crate) fn unprivileged(label: &str) -> Self {
        let mut scratch = Self::new(label);
        if scratch.directory.metadata().expect("the directory exists").uid() == 0 {
            let id = |kind| run(Command::new("id").args([kind, "nobody"])).parse().expect("a numeric id");
            let (user, group) = (id("-u"), id("-g"));
            chown(&scratch.directory, Some(user), Some(group)).expect("cannot give the directory away");
            scratch.owner = Some((user, group));
        }
        scratch
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.directory.join(file)
    }

    /// Writes a file that only the directory's owner can read.
    pub(crate) fn write(&self, file: &str, contents: &str) {
        let path = self.path(file);
        fs::write(&path, contents)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o600)))
            .and_then(|()| self.owner.map_or(Ok(()), |(user, group)| chown(&path, Some(user), Some(group))))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }

    /// A command that runs in the directory, as its owner.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory).env("LC_ALL", "C");
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }
}
