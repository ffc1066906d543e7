//! Filling a batch without a timer.

/// Lets other tasks run, at most `turns` times, for as long as that makes `count` grow. It gives the last count.
pub(crate) async fn yield_while_growing(
    turns: usize,
    count: impl Fn() -> usize,
    is_enough: impl Fn(usize) -> bool,
) -> usize {
    let mut latest = count();
    for _ in 0..turns {
        if is_enough(latest) {
            break;
        }
        tokio::task::yield_now().await;
        let before = std::mem::replace(&mut latest, count());
        if latest <= before {
            break;
        }
    }
    latest
}
