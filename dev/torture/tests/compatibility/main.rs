//! A released `dq` beside today's. `scripts/compatibility` builds both, and names them in `DQ_TEST_OLD` and
//! `DQ_TEST_NEW`.

mod dq;
mod groups;
mod history;
mod later;
mod messages;
mod traffic;
mod upgrade;

use dq_harness::{PostgresServer, RedisServer};

use self::dq::Dq;
use self::traffic::Traffic;

fn share_a_store(url: &str) {
    let (old, new) = Dq::old_and_new(url, "old_first");
    messages::pass_every_kind(&old, &new);
    let (old, new) = Dq::old_and_new(url, "new_first");
    messages::pass_every_kind(&new, &old);

    let mut traffic = Traffic::default();
    traffic.join(&new, 2);
    traffic.join(&old, 2);
    traffic.wait_for_every_listener();
    println!("{} messages through old and new at once", traffic.finish(&old));

    let (old, new) = Dq::old_and_new(url, "later");
    later::meet_the_old_release(&old, &new);

    let (old, new) = Dq::old_and_new(url, "mixed");
    groups::shut_out_the_old_release(&old, &new);

    let (old, new) = Dq::old_and_new(url, "history");
    history::work_beside_the_old_release(&old, &new);
}

#[test]
fn old_and_new_share_redis() {
    let server = RedisServer::start();
    share_a_store(&server.url());
}

#[test]
fn old_and_new_share_postgres() {
    let server = PostgresServer::start();
    share_a_store(&server.url());
}
