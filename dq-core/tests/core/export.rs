//! Exports, and their format.

use futures::TryStreamExt;

use crate::rig::*;
use crate::tampered::Tricks;

/// What version 1 of the format wrote at [`start_time`]. It must always be read like this.
const VERSION_1: &str = include_str!("../fixtures/export-1.jsonl");

async fn export(queue: &Queue) -> String {
    let lines: Vec<_> = queue.export(&JOBS).try_collect().await.unwrap();
    lines.iter().map(|line| serde_json::to_string(line).unwrap() + "\n").collect()
}

async fn import(queue: &Queue, text: &str) -> Result<()> {
    let lines = text.lines().map(str::parse).collect::<Result<Vec<_>>>()?;
    queue.import(&JOBS, lines).await?.into_iter().try_for_each(|result| result.map(drop))
}

#[tokio::test(start_paused = true)]
async fn version_1_is_read_whole_and_runs_as_it_would_have() {
    let rig = Rig::new();
    import(&rig.queue, VERSION_1).await.unwrap();
    assert_eq!(export(&rig.queue).await, VERSION_1);

    let _worker = rig.start(rig.route()).await;
    rig.until(50_000).await;
    let runs = rig.each(|run| format!("{} {} {}", run.at, run.meta.id(), run.meta.attempt()));
    let expected = [
        "10000 fail once 2",
        "10180 behind 1",
        "20000 segments 1",
        "25000 segments 1",
        "30000 urgent 1",
        "35000 news 1",
        "40000 series 1",
        "45000 packed 1",
    ];
    assert_eq!(runs, expected);
    assert_eq!((rig.runs()[7].payload.len(), rig.reasons().await), (300, vec![Reason::RenewalsExhausted]));
    assert_eq!(rig.queue.history(&JOBS, "segments").await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_running_message_comes_back_due_with_its_earlier_crashes() {
    let (old, new) = (Rig::new(), Rig::new());
    old.send("hang").await.unwrap();
    let crashing = old.start_faulty(old.route().lease(secs(1))).await;
    old.until(100).await;
    kill(crashing);
    let _worker = old.start(old.route()).await;
    old.until(5000).await;
    assert_eq!(old.attempts(), [1, 2]);

    import(&new.queue, &export(&old.queue).await).await.unwrap();
    let message = new.get("hang").await.unwrap();
    assert_eq!((message.status(), message.attempt(), new.live().await), (Status::Due, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn bytes_that_cannot_be_read_are_carried_as_they_are() {
    let rig = Rig::new();
    let line = r#"{"export":1,"kind":"message","id":"a","due_ms":5,"payload_base64":"Y/8A","envelope":"","state":"YwE=","stamp":"ffffffffffffffff"}"#;
    import(&rig.queue, line).await.unwrap();
    assert_eq!(export(&rig.queue).await.lines().nth(1), Some(line));
}

#[tokio::test(start_paused = true)]
async fn a_bad_line_is_refused_by_its_cause_and_stores_nothing() {
    let rig = Rig::new();
    let line = |kind: &str| VERSION_1.lines().find(|line| line.contains(kind)).unwrap();
    for (kind, from, to, words) in [
        ("behind", r#""export":1"#, r#""export":2"#, "format version 2"),
        ("behind", r#""export":1,"#, "", "no format version"),
        ("behind", "due_ms", "due", "unknown field `due`"),
        ("behind", r#""due_ms":"#, r#""due_ms":999"#, "year 9999"),
        ("behind", r#""message""#, r#""massage""#, "massage"),
        ("behind", r#""envelope":""#, r#""envelope":"!"#, "`envelope` is not base64"),
        ("behind", r#""stamp":""#, r#""stamp":"x"#, "`stamp`"),
        ("behind", r#""id":""#, r#""id":"\n"#, "control character"),
        ("segments", r#""id""#, r#""group":"g","id""#, "`place`"),
        ("topic", r#""concurrency":9"#, r#""concurrency":0"#, "concurrency"),
    ] {
        assert_says(import(&rig.queue, &line(kind).replace(from, to)).await, &[words]);
    }
    let (limited, _) = rig.tampered(Tricks::default());
    assert_says(import(&limited, line("behind")).await, &["not support groups"]);
    assert_says(
        import(&limited, &line("segments").replace("message", "parked")).await,
        &["not support importing"],
    );
    assert!(rig.queue.topics(&PageRequest::default()).await.unwrap().items.is_empty());
}
