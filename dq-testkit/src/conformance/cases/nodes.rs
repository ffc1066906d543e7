use std::time::Duration;

use crate::conformance::kit::*;

fn entry(name: &str, data: &'static str) -> NodeEntry {
    NodeEntry::new(node(name), data.into())
}

async fn announce(kit: &Kit, entry: NodeEntry, lifetime: Duration) -> Timed<Vec<NodeEntry>> {
    kit.nodes(NodeUpdate::Announce { entry, lifetime }).await
}

cases!(
    use __nodes_tests;

    /// `nodes` applies its update first, so an announcement returns the announcer with the others.
    async fn an_announcement_adds_an_entry(kit: Kit) {
        let (a, b) = (entry("a", "1"), entry("b", "2"));
        assert_eq!(announce(&kit, b.clone(), HOUR).await.value, std::slice::from_ref(&b));
        assert_eq!(announce(&kit, a.clone(), HOUR).await.value, [a.clone(), b.clone()]);
        assert_eq!(kit.nodes(NodeUpdate::Read).await.value, [a, b]);
    }

    /// An announcement replaces the entry with its id: its data, and its lifetime, be that longer or shorter.
    async fn an_announcement_replaces_its_entry(kit: Kit) {
        announce(&kit, entry("a", "old"), MOMENT).await;
        kit.outlast(announce(&kit, entry("a", "new"), HOUR).await.now).await;
        assert_eq!(kit.nodes(NodeUpdate::Read).await.value, [entry("a", "new")]);
        kit.outlast(announce(&kit, entry("a", "last"), MOMENT).await.now).await;
        assert_eq!(kit.nodes(NodeUpdate::Read).await.value, []);
    }

    /// Leaving deletes that node's entry, if it has one, and no other.
    async fn leaving_deletes_one_entry(kit: Kit) {
        announce(&kit, entry("a", "1"), HOUR).await;
        announce(&kit, entry("ab", "2"), HOUR).await;
        for _ in 0..2 {
            assert_eq!(kit.nodes(NodeUpdate::Leave(node("a"))).await.value, [entry("ab", "2")]);
        }
    }

    /// Each entry lasts for its own lifetime, from a millisecond to a century, whatever the others have.
    async fn each_entry_has_its_own_lifetime(kit: Kit) {
        announce(&kit, entry("century", "1"), Duration::from_hours(100 * 365 * 24)).await;
        announce(&kit, entry("hour", "2"), HOUR).await;
        kit.outlast(announce(&kit, entry("moment", "3"), MOMENT).await.now + 2 * MOMENT).await;
        assert_eq!(kit.nodes(NodeUpdate::Read).await.value, [entry("century", "1"), entry("hour", "2")]);
    }

    /// Each topic has its own nodes, which stay when it is paused or emptied.
    async fn belong_to_their_topic(kit: Kit) {
        announce(&kit, entry("a", "here"), HOUR).await;
        assert_eq!(announce(&kit.on("other"), entry("b", "there"), HOUR).await.value, [entry("b", "there")]);
        kit.on("other").nodes(NodeUpdate::Leave(node("a"))).await;
        kit.apply(&kit.running("a").await, Action::Remove).await;
        kit.set_paused(true).await;
        assert_eq!(kit.nodes(NodeUpdate::Read).await.value, [entry("a", "here")]);
    }
);
