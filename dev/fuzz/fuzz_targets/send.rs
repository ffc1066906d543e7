//! A line of an import or of the API that passes its checks is stored. The text is also read as a time.

#![no_main]

use std::time::{Duration, UNIX_EPOCH};

use dq_memory::{MemoryStore, Queue, Raw, Topic};

const TOPIC: Topic<Vec<u8>, Raw> = Topic::new("topic");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let _ = dq_memory::parse_time(text);
    let Ok(line) = text.parse() else { return };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let queue = Queue::new(MemoryStore::starting_at(UNIX_EPOCH + Duration::from_secs(1_700_000_000)));
        if let Ok(send) = queue.send_line(&TOPIC, line) {
            let id = send.await.unwrap().id;
            queue.get(&TOPIC, id).await.unwrap().unwrap().payload().unwrap();
        }
    });
});
