//! `--config`.

use dq_harness::wait_until;
use serde_json::json;

use crate::support::{Dq, fields, fixture, saved_forms};

#[test]
fn a_file_is_read_however_it_was_saved() {
    let mut dq = Dq::at(dq_harness::redis_url());
    for (extension, url) in [("toml", format!("url = {:?}", dq.url)), ("yaml", format!("url: {}", dq.url))] {
        for (form, _) in saved_forms("") {
            dq.namespace = dq_harness::unique_name("config");
            let text = fixture(&format!("settings.{extension}")).replace("from-the-file", &dq.namespace);
            let saved = saved_forms(&format!("{url}\n{text}")).into_iter().find(|saved| saved.0 == form);
            let name = format!("{form}.{extension}");
            dq.write(&name, saved.unwrap().1);

            let mut command = dq.command("listen orders.expire --config", &[&name]);
            let _worker =
                dq_harness::Process::spawn(command.env("DQ_URL", "wrong").env("DQ_NAMESPACE", "wrong"));
            wait_until(&name, || !dq.all("nodes orders.expire").is_empty());
            let node = dq.one("nodes orders.expire");
            assert_eq!(
                fields(&node, "name capacity labels"),
                json!(["zürich-1", 7, {"region": "eu"}]),
                "{name}"
            );
        }
    }
}

#[test]
fn flags_beat_the_file_even_its_topics() {
    let dq = Dq::at(dq_harness::redis_url());
    dq.write("dq.yml", format!("url: wrong\n{}", fixture("settings.yaml")));
    let target = ["--url", &dq.url, "--namespace", &dq.namespace];
    let _worker = dq.spawn("--config dq.yml listen orders.expire --concurrency 2 --node mine", &target);
    wait_until("the worker is live", || !dq.all("nodes orders.expire").is_empty());
    assert_eq!(fields(&dq.one("nodes orders.expire"), "name capacity"), json!(["mine", 2]));
}

#[test]
fn a_topics_expiry_and_steps_are_read() {
    for name in ["settings.toml", "settings.yaml"] {
        let dq = Dq::at(dq_harness::redis_url());
        dq.write(name, fixture(name).replace("from-the-file", &dq.namespace));
        let now = dq.one("send orders.expire x --id fresh")["due_ms"].as_u64().unwrap();
        dq.one(&format!("send orders.expire x --id stale --at {}", now - 2 * 3_600_000));
        assert_eq!(
            dq.one(&format!("listen orders.expire --count 1 --config {name} -- false"))["id"],
            "fresh"
        );
        let retry = dq.one("list orders.expire");
        assert!(retry["due_ms"].as_u64().unwrap() >= now + 4000, "{retry}");
        assert_eq!(dq.counts("orders.expire")[3], 0);
    }
}

#[test]
fn an_empty_file_sets_nothing() {
    let dq = Dq::at(dq_harness::redis_url());
    for (name, text) in [("a.yaml", ""), ("b.yaml", "# nothing\n"), ("c.toml", "")] {
        dq.write(name, text);
        dq.run_with("stats --config", &[name]).exits(0);
    }
}

#[test]
fn a_blank_url_or_namespace_does_not_fall_back() {
    let dq = Dq::at(dq_harness::redis_url());
    for (text, cause) in [("url:", "invalid URL"), ("namespace:", "invalid namespace")] {
        dq.write("dq.yaml", text);
        dq.run("stats --config dq.yaml").exits(2).says(cause);
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    let dq = Dq::at("");
    for (name, text, cause) in [
        ("a.toml", "retrys = 1", "retrys"),
        ("a.yaml", "retrys: 1", "retrys"),
        ("b.toml", "retries = 1\nlease = 30", "line 2"),
        ("b.yaml", "retries: 1\nlease: 30", "line 2"),
        ("c.yaml", "concurrency: 0", "concurrency"),
        ("e.yaml", "ordered: true", "under `topics`"),
        ("e.toml", "total_rate = \"5/s\"", "under `topics`"),
        ("f.yaml", "topics: { t: { group_rate: 5 } }", "needs a unit"),
        ("f.toml", "[topics.t]\ntotal_concurrency = 0", "total_concurrency"),
        ("g.yaml", "expired: drop", "discard"),
        ("g.toml", "expires_after = 30", "needs a unit"),
        ("h.yaml", "retry_after: []", "empty"),
        ("h.toml", "retry_after = [\"5s\", 30]", "needs a unit"),
        ("d.ini", "", ".toml"),
    ] {
        dq.write(name, text);
        dq.run_with("stats --config", &[name]).exits(2).says(name).says(cause);
    }
}
