//! The Lua scripts, and how one is run.

use std::sync::OnceLock;

use redis::{Arg, Cmd, Value};

use crate::net::{Failure, Lane, Router, Slot};

/// Joins files from `lua/` into a script that travels on the given lane.
macro_rules! script {
    ($lane:ident: $($file:literal),+) => {
        Script {
            lane: Lane::$lane,
            source: concat!($(include_str!(concat!("../lua/", $file, ".lua"))),+),
            hash: OnceLock::new(),
        }
    };
}

pub(super) static CLAIM: Script = script!(Work: "lib/prelude", "lib/record", "lib/lease", "claim");
pub(super) static LOOK: Script = script!(Work: "lib/prelude", "lib/lease", "look");
pub(super) static SETTLE: Script =
    script!(Work: "lib/prelude", "lib/record", "lib/lease", "lib/hint", "settle");
pub(super) static NODES: Script = script!(Work: "lib/prelude", "nodes");
pub(super) static PUT: Script =
    script!(Bulk: "lib/prelude", "lib/record", "lib/lease", "lib/hint", "lib/fence", "put");
pub(super) static REMOVE: Script =
    script!(Bulk: "lib/prelude", "lib/record", "lib/lease", "lib/fence", "remove");
pub(super) static GET: Script = script!(Bulk: "lib/prelude", "get");
pub(super) static LIST: Script = script!(Bulk: "lib/prelude", "lib/record", "list");
pub(super) static STATS: Script = script!(Bulk: "lib/prelude", "lib/record", "stats");
pub(super) static PAUSE: Script = script!(Bulk: "lib/prelude", "lib/hint", "pause");
pub(super) static REINDEX: Script = script!(Bulk: "lib/prelude", "lib/record", "lib/hint", "reindex");
pub(super) static TOPICS: Script = script!(Bulk: "topics");

pub(super) struct Script {
    lane: Lane,
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    /// The start of a command that runs this script by its hash.
    pub(super) fn command(&self) -> Cmd {
        let hash = self.hash.get_or_init(|| redis::Script::new(self.source).get_hash().to_owned());
        let mut command = Cmd::with_capacity(32, 1024);
        command.arg("EVALSHA").arg(hash);
        command
    }

    /// Sends a [`command`](Self::command), and the source too if the server has yet to learn it.
    pub(super) async fn run(&self, router: &Router, slot: Slot, command: &Cmd) -> Result<Value, Failure> {
        match router.send(slot, self.lane, command).await {
            Err(failure) if failure.reply("NOSCRIPT").is_some() => {
                let mut with_source = redis::cmd("EVAL");
                with_source.arg(self.source);
                for argument in command.args_iter().skip(2) {
                    if let Arg::Simple(bytes) = argument {
                        with_source.arg(bytes);
                    }
                }
                router.send(slot, self.lane, &with_source).await
            }
            reply => reply,
        }
    }
}
