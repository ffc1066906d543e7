//! The kit's own tests: it passes stores that are right, and catches those that are not.

mod broken;
mod broken_groups;
mod faulty;
mod flawed;
mod toy;

/// The store that the broken ones are made from, which takes every freedom that the memory store does not.
mod toy_on_paused_time {
    use dq_testkit::conformance;

    conformance!(async { crate::toy::Toy::new(None) });
}

mod toy_on_real_time {
    dq_testkit::conformance!(async { crate::toy::Toy::new(None).on_real_time() });
}

/// The store that those with broken groups are made from.
mod flawed_without_a_bug {
    dq_testkit::conformance!(async { crate::flawed::Flawed::new(None) });
}

mod busy_and_unavailable {
    use dq_testkit::{Call, Fault, FaultyStore, HintFault};

    dq_testkit::conformance!(async {
        let store = FaultyStore::new(dq_memory::MemoryStore::new(), 1);
        store.faults().set_rate(Call::ALL, Fault::Busy, 0.2).set_rate(Call::ALL, Fault::Unavailable, 0.1);
        store.faults().set_hint_rate(HintFault::Repeat, 0.3);
        store
    });
}
