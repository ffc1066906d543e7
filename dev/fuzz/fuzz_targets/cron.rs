//! A schedule that parses reads back from its own text, and its occurrences are consistent from any start.
//!
//! The input is four bytes with a Unix time, and the text.

#![no_main]

use std::time::{Duration, UNIX_EPOCH};

use dq_memory::Schedule;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((seconds, Ok(text))) =
        input.split_first_chunk().map(|(time, text)| (*time, str::from_utf8(text)))
    else {
        return;
    };
    let schedule = match text.parse::<Schedule>() {
        Ok(schedule) => schedule,
        Err(error) => return assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    };
    let reread: Schedule = schedule.to_string().parse().expect("its own text");
    assert_eq!(reread, schedule);
    assert!(schedule.next_after(UNIX_EPOCH).is_some(), "a schedule that never fires must be refused");

    let mut after = UNIX_EPOCH + Duration::from_secs(u32::from_be_bytes(seconds).into());
    for _ in 0..4 {
        let Some(next) = schedule.next_after(after) else { return };
        assert!(next > after);
        assert_eq!(reread.next_after(after), Some(next));
        let gap = next.duration_since(after).unwrap();
        if let Some(interval) = schedule.interval() {
            assert_eq!(gap, interval);
            assert_eq!(Schedule::every(interval).unwrap().interval(), Some(interval));
        } else {
            assert_eq!(next.duration_since(UNIX_EPOCH).unwrap().subsec_nanos(), 0);
            for between in [after + gap / 2, next - Duration::from_nanos(1)] {
                assert_eq!(schedule.next_after(between), Some(next), "from {between:?}, and from {after:?}");
            }
        }
        after = next;
    }
});
