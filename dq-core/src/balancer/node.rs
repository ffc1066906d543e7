//! The workers that a balancer chooses from.

use crate::{Activity, Headers, NodeId};

/// A running worker, as it announces itself on one topic.
#[derive(Clone, Debug, Eq, serde::Serialize)]
pub struct Node {
    id: NodeId,
    name: String,
    labels: Headers,
    capacity: usize,
    load: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    activity: Option<Box<Activity>>,
}

/// Their activity does not count.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        let Self { id, name, labels, capacity, load, activity: _ } = self;
        (id, name, labels, capacity, load)
            == (&other.id, &other.name, &other.labels, &other.capacity, &other.load)
    }
}

impl Node {
    /// An idle node with this name and id and a capacity of 32, for testing a balancer.
    pub fn new(name: &str) -> Self {
        Self::with_id(NodeId::trusted(name))
    }

    pub(crate) fn with_id(id: NodeId) -> Self {
        Self { name: id.to_string(), id, labels: Headers::default(), capacity: 32, load: 0, activity: None }
    }

    /// Sets the [`name`](Self::name).
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Adds a [`label`](Self::label).
    #[must_use]
    pub fn with_label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name, value);
        self
    }

    /// Sets the [`capacity`](Self::capacity).
    #[must_use]
    pub fn with_capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Sets the [`load`](Self::load).
    #[must_use]
    pub fn with_load(self, load: usize) -> Self {
        Self { load, ..self }
    }

    pub(crate) fn with_activity(self, activity: Option<Activity>) -> Self {
        Self { activity: activity.map(Box::new), ..self }
    }

    /// Sorts nodes into the order that every worker agrees on.
    pub(crate) fn sort(nodes: &mut [Self]) {
        nodes.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
    }

    pub(crate) fn set_load(&mut self, load: usize) {
        self.load = load;
    }

    /// Unique to this start of the worker.
    pub fn id(&self) -> &NodeId {
        &self.id
    }

    /// The name that the worker was given, or its id.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value of one label.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name)
    }

    /// All labels, in the order of their names.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter()
    }

    /// How many of the topic's messages it runs at once.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many it was running at its last announcement, plus those that this worker has picked it for since.
    pub fn load(&self) -> usize {
        self.load
    }

    /// What it has been doing. Only [`Queue::nodes`](crate::Queue::nodes) gives this, and not for a worker of the first
    /// release.
    pub fn activity(&self) -> Option<&Activity> {
        self.activity.as_deref()
    }
}

/// The workers that a message may go to.
#[derive(Clone, Copy, Debug)]
pub struct Cluster<'a> {
    local: &'a Node,
    nodes: &'a [Node],
}

impl<'a> Cluster<'a> {
    /// A cluster from its parts, for testing a balancer.
    pub fn new(local: &'a Node, nodes: &'a [Node]) -> Self {
        Self { local, nodes }
    }

    /// The worker that is asking.
    pub fn local(&self) -> &'a Node {
        self.local
    }

    /// The live nodes, the local one included, sorted by name. The node that has just failed the message is left
    /// out while another is live. A worker never passes an empty list.
    pub fn nodes(&self) -> &'a [Node] {
        self.nodes
    }
}
