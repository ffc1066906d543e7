//! The cases, a file for each group.
//!
//! To add a case, write it inside its group's `cases!`, with the rule as its doc comment. To add a group, also give
//! it a line in `groups!` below. Either reaches every backend.

/// Defines a group's cases, its `CASES`, and the hidden macro named by `use`, which writes a test for each.
macro_rules! cases {
    (use $tests:ident; $($(#[doc = $rule:literal])+ async fn $name:ident($kit:ident: Kit) $body:block)+) => {
        $(async fn $name($kit: $crate::conformance::Kit) $body)+

        pub(super) const CASES: &[$crate::conformance::Case] = &[$($crate::conformance::Case {
            module: module_path!(),
            name: stringify!($name),
            rule: concat!($($rule),+),
            check: |kit| Box::pin($name(kit)),
        }),+];

        #[doc(hidden)]
        #[macro_export]
        macro_rules! $tests {
            () => {$(
                #[test]
                fn $name() {
                    $crate::conformance::__test(module_path!(), stringify!($name), super::super::__conformance_store);
                }
            )+};
        }
    };
}

macro_rules! groups {
    ($($group:ident => $tests:ident,)+) => {
        pub(super) const GROUPS: &[&[super::Case]] = &[$($group::CASES),+];

        #[doc(hidden)]
        #[macro_export]
        macro_rules! __all_groups {
            () => {$(mod $group { $crate::$tests!(); })+};
        }
    };
}

mod balancing;
mod batches;
mod bounds;
mod broadcasts;
mod calls;
mod claim;
mod debounce;
mod entries;
mod events;
mod expiry;
mod grouped;
mod hints;
mod limits;
mod lines;
mod list;
mod marks;
mod middleware;
mod model;
mod next;
mod nodes;
mod operating;
mod ordering;
mod outcomes;
mod parking;
mod permits;
mod put;
mod races;
mod recovery;
mod recurring;
mod remove;
mod scheduling;
mod segments;
mod sending;
mod settle;
mod stats;
mod time;
mod topics;
mod triggers;
mod turns;
mod upkeep;

groups! {
    balancing => __balancing_tests,
    batches => __batches_tests,
    bounds => __bounds_tests,
    broadcasts => __broadcasts_tests,
    calls => __calls_tests,
    claim => __claim_tests,
    debounce => __debounce_tests,
    entries => __entries_tests,
    events => __events_tests,
    expiry => __expiry_tests,
    grouped => __grouped_tests,
    hints => __hints_tests,
    limits => __limits_tests,
    lines => __lines_tests,
    list => __list_tests,
    marks => __marks_tests,
    middleware => __middleware_tests,
    model => __model_tests,
    next => __next_tests,
    nodes => __nodes_tests,
    operating => __operating_tests,
    ordering => __ordering_tests,
    outcomes => __outcomes_tests,
    parking => __parking_tests,
    permits => __permits_tests,
    put => __put_tests,
    races => __races_tests,
    recovery => __recovery_tests,
    recurring => __recurring_tests,
    remove => __remove_tests,
    scheduling => __scheduling_tests,
    segments => __segments_tests,
    sending => __sending_tests,
    settle => __settle_tests,
    stats => __stats_tests,
    time => __time_tests,
    topics => __topics_tests,
    triggers => __triggers_tests,
    turns => __turns_tests,
    upkeep => __upkeep_tests,
}
