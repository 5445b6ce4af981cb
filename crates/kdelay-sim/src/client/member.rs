//! A member of the consumer group.
//!
//! Invariant: the group hears that a change was acted on only at the poll after the one that gave it.

use std::sync::Arc;
use std::time::Duration;

use kdelay_node::{Member, Rebalance, Result, Wake};

use super::connection::Connection;
use crate::kafka::Cluster;
use crate::kafka::group::{Client, Generation};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct SimMember {
    connection: Connection,
    number: u64,
}

impl SimMember {
    pub(super) fn join(connection: Connection, instance: String, wake: Wake) -> Self {
        let mut cluster = connection.cluster.lock();
        let (number, machine) = (cluster.new_number(), connection.machine);
        let (generation, owned, changes, must_join) = Default::default();
        let client = Client { machine, instance, wake, generation, owned, changes, must_join };
        cluster.group.clients.insert(number, client);
        cluster.send_join(number);
        drop(cluster);
        Self { connection, number }
    }
}

impl Member for SimMember {
    type Generation = Generation;

    fn poll(&mut self) -> Result<Option<Rebalance>> {
        let cluster = &mut *self.connection.cluster.lock();
        let client = cluster.group.clients.get_mut(&self.number).expect("the member lives");
        let change = client.changes.pop_front();
        if change.is_some() {
            (client.wake)();
        } else if std::mem::take(&mut client.must_join) {
            cluster.send_join(self.number);
        } else {
            cluster.member_is_idle(self.number);
        }
        Ok(change)
    }

    fn generation(&self) -> Option<Generation> {
        let cluster = self.connection.cluster.lock();
        let (member, client) = (self.number, &cluster.group.clients[&self.number]);
        let (taken_at, owned) = (cluster.now(), Arc::clone(&client.owned));
        Some(Generation { member, number: client.generation?, taken_at, owned })
    }

    fn trouble(&self) -> Option<String> {
        let generation = self.connection.cluster.lock().group.clients[&self.number].generation;
        generation.is_none().then(|| "joining the consumer group".to_owned())
    }

    async fn leave(self) {
        let number = self.number;
        let handle = move |cluster: &mut Cluster| cluster.remove_member(number);
        let mut response =
            self.connection.cluster.lock().request(self.connection.machine, 0, handle);
        let _ = self.connection.response(LEAVE_TIMEOUT, &mut response).await;
    }
}

impl Drop for SimMember {
    fn drop(&mut self) {
        let client = self.connection.cluster.lock().group.clients.remove(&self.number);
        drop(client);
    }
}
