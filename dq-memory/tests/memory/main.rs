//! The conformance suite, and what the memory store promises beyond it.

dq_testkit::conformance!(async { dq_memory::MemoryStore::new() });
