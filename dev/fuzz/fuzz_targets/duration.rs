//! A duration means the same however it is spelt, and text that is none is refused in a short, printable error.

#![no_main]

use std::time::Duration;

use dq_memory::parse_duration;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let parsed = parse_duration(text);
    for spelling in [text.to_ascii_uppercase(), text.to_ascii_lowercase(), format!(" {text}\n")] {
        assert_eq!(parse_duration(&spelling).ok().as_ref(), parsed.as_ref().ok(), "{spelling:?}");
    }
    match parsed {
        Ok(duration) => check_value(text, duration),
        Err(error) => {
            let error = error.to_string();
            assert!(error.len() < 2000 && !error.contains(char::is_control), "{error:?}");
        }
    }
});

fn check_value(text: &str, duration: Duration) {
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    // Units that are each within their limits can add up to more than one unit can say.
    if seconds < 19_000 * 365 * 86_400 {
        for spelling in [format!("{seconds}s {nanos}ns"), format!("PT{seconds}.{nanos:09}S")] {
            assert_eq!(parse_duration(&spelling).unwrap(), duration, "{spelling}");
        }
    }
    assert!(duration.is_zero() || parse_duration(&format!("-{}", text.trim())).is_err());

    let units =
        [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000), ("w", 604_800_000)];
    for (unit, millis) in units {
        if let Some(count) = text.strip_suffix(unit).and_then(|count| count.parse::<u64>().ok()) {
            assert_eq!(duration, Duration::from_millis(count * millis));
        }
    }
}
