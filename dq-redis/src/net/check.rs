//! Checks at the start that the servers are fit to hold a queue.

use dq_core::StoreError;
use futures::future::join_all;
use redis::FromRedisValue;

use super::routes::Server;
use super::{Address, Failure, Lane, Router};

const OLDEST_VERSION: (u32, u32) = (6, 2);

pub(crate) async fn check_servers(router: &Router) -> Result<(), StoreError> {
    let routes = router.topology().routes();
    let verdicts = join_all(routes.servers().map(|server| check_server(server, router.is_cluster()))).await;
    // One shard that is down must not keep an application from the others.
    let some_fit = verdicts.iter().any(Result::is_ok);
    let mut faults = verdicts.into_iter().filter_map(Result::err);
    faults.find(|fault| !(some_fit && fault.is_transient())).map_or(Ok(()), Err)
}

async fn check_server(server: &Server, expect_cluster: bool) -> Result<(), StoreError> {
    match server.connection(Lane::Bulk).await?.send(&redis::cmd("INFO")).await {
        Ok(info) => {
            judge(&server.address, &String::from_redis_value(info).unwrap_or_default(), expect_cluster)
        }
        // The user may lack the right to ask.
        Err(Failure::Reply { .. }) => Ok(()),
        Err(Failure::Transport(error)) => Err(StoreError::unavailable(error)),
    }
}

fn judge(address: &Address, info: &str, expect_cluster: bool) -> Result<(), StoreError> {
    let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let refuse = |why: &str| Err(StoreError::refused(format!("Redis at {address} {why}")));

    let mut numbers =
        field("redis_version").unwrap_or_default().split('.').map_while(|part| part.parse().ok());
    if let Some((major, minor)) =
        numbers.next().zip(numbers.next()).filter(|version| *version < OLDEST_VERSION)
    {
        return refuse(&format!("is version {major}.{minor}; dq needs 6.2 or later"));
    }
    match field("redis_mode").or(field("server_mode")) {
        Some("cluster") if !expect_cluster => {
            return refuse("is part of a cluster; use a redis+cluster:// URL");
        }
        Some("sentinel") => return refuse("is a Sentinel; use a redis+sentinel:// URL"),
        _ => {}
    }
    if let Some(policy) = field("maxmemory_policy").filter(|policy| *policy != "noeviction") {
        tracing::warn!(
            %address,
            policy,
            "Redis may evict the queue's keys when it is full; set maxmemory-policy to noeviction",
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let address = Address::Tcp { host: "db".into(), port: 1 };
        let verdict = |version| judge(&address, &format!("# Server\r\nredis_version:{version}\r\n"), false);
        assert!(verdict("6.0.20").unwrap_err().to_string().contains("is version 6.0; dq needs 6.2"));
        for fit in ["6.2.0", "7.0.15", "10.0.0"] {
            verdict(fit).unwrap();
        }
    }
}
