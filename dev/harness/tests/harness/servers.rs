use dq_harness::{PgBouncer, PoolMode, PostgresServer, RedisCluster, RedisSentinel, RedisServer};

#[test]
fn redis_takes_a_password_or_tls() {
    assert_eq!(RedisServer::start_with(&["--requirepass", "secret"]).cli(&["PING"]), "PONG");
    let tls = RedisServer::start_tls();
    assert!(tls.url().starts_with("rediss://") && tls.ca_path().is_file());
    assert_eq!(tls.cli(&["PING"]), "PONG");
}

#[test]
#[should_panic = "no-such-setting"]
fn a_server_that_cannot_start_shows_its_log() {
    RedisServer::start_with(&["--no-such-setting", "1"]);
}

#[test]
fn postgres_keeps_commits_across_a_kill_and_serves_a_pooler() {
    let mut postgres = PostgresServer::start();
    postgres.psql("CREATE TABLE kept AS SELECT 7 AS n");
    postgres.kill();
    postgres.restart();
    assert!(postgres.log().contains("automatic recovery"));
    assert_eq!(PgBouncer::start(postgres.port(), PoolMode::Transaction).psql("TABLE kept"), "7");
}

#[test]
fn postgres_speaks_tls() {
    let postgres = PostgresServer::start_tls();
    assert_eq!(postgres.psql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"), "t");
}

#[test]
fn a_cluster_keeps_a_key_through_migration_and_failovers() {
    let mut cluster = RedisCluster::start();
    let slot = cluster.slot_of("key");
    let first = cluster.primary_of(slot);
    assert_eq!(cluster.node(first).cli(&["SET", "key", "value"]), "OK");

    let second = (first + 1) % 3;
    cluster.begin_migration(slot, second);
    assert_eq!(cluster.move_keys(slot, second, 10), 1);
    assert!(cluster.node(first).cli(&["GET", "key"]).starts_with("ASK"));
    cluster.finish_migration(slot, second);
    assert!(cluster.node(first).cli(&["GET", "key"]).starts_with("MOVED"));

    assert_eq!(cluster.kill_primary_of(slot), second);
    assert_eq!(cluster.node(cluster.primary_of(slot)).cli(&["GET", "key"]), "value");
    cluster.node_mut(second).restart();
    cluster.wait_until_whole();
    assert_eq!(cluster.fail_over(slot), second);
    assert_eq!(cluster.node(second).cli(&["GET", "key"]), "value");
}

#[test]
fn sentinels_replace_a_killed_primary() {
    let mut set = RedisSentinel::start();
    set.server(0).cli(&["SET", "key", "value"]);
    assert_eq!(set.kill_primary(), 0);
    assert_eq!(set.primary(), 1);
    assert_eq!(set.server(1).cli(&["APPEND", "key", "s"]), "6");
}

#[test]
fn sentinels_fail_over_on_request() {
    let set = RedisSentinel::start();
    assert_eq!(set.fail_over(), 1);
    assert_eq!(set.server(1).cli(&["SET", "key", "value"]), "OK");
}
