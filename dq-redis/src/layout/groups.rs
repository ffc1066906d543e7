//! What a topic with groups keeps beside its records. Only the scripts in `lua/groups` read and write it.
//!
//! Numbers are big-endian. A *priority* is one byte, from 1 for high to 3 for low, and a *place* is a due time in 6 bytes and a
//! sequence in 8. A record without a group has the empty one. No group holds a zero byte.
//!
//! | key | member or field | score or value |
//! | --- | --- | --- |
//! | `lines` | group, a zero byte, priority, place, due time (6), id | 0, so that each line is a range in order |
//! | `lined` | the id of each of those records | its due time |
//! | `turns:high`, `turns:normal`, `turns:low` | group | when to look at that line, in microseconds |
//! | `permits` | the id of each record whose lease has a permit. It is not in `ends` | the lease's end |
//! | `orphans` | for the permit of a record that is gone: token in 16 hex digits, group, a zero byte, id | its end |
//! | `groups` | group | its state |
//! | `group-names` | each field of `groups` | 0 |
//! | `idle` | groups whose state is only a spent rate or a throttle | when that runs out |
//! | `limits` | see [`limits`](super::limits) | |
//!
//! A group has a state while it has a permit, a pause, an override, a spent rate or a throttle:
//!
//! | bytes | field |
//! | --- | --- |
//! | 4 | its permits |
//! | 6, 6, 6 | for each priority, when the head of a sleeping line is due at the earliest, or 0 |
//! | 8 | until when its rate is booked, in microseconds |
//! | 6 | until when it is throttled |
//! | 1 | 1 if it is paused |
//! | 4 | its own concurrency, or 0 |
//! | the rest | its own rate, if it has one |

/// The keys above, in the order in which `lua/groups/keys.lua` names them.
pub(super) const KEYS: [&str; 11] = [
    "lines",
    "lined",
    "permits",
    "orphans",
    "groups",
    "group-names",
    "idle",
    "limits",
    "turns:high",
    "turns:normal",
    "turns:low",
];
