use crate::ModelCheck;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

cases!(
    use __model_tests;

    /// Any sequence of calls gets the answers that the memory store gives, wherever the contract fixes them.
    async fn agrees_with_the_memory_store(kit: Kit) {
        let check = ModelCheck::new().seed(setting("DQ_MODEL_SEED").unwrap_or(0));
        let check = setting("DQ_MODEL_RUNS").map_or(check, |runs| check.runs(runs));
        if let Err(mismatch) = check.run(kit.store().clone()).await {
            panic!("{mismatch}, or run this test with DQ_MODEL_SEED={}", mismatch.seed());
        }
    }
);
