//! Until when being slow is excused. Nothing excuses a lost, repeated or early message.

/// In Unix milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Excuses {
    /// The end of the latest fault, rebalance or restore, and of the recovery that it is allowed.
    pub disturbed_until: u64,
    /// When a target last failed in mid-transaction.
    pub target_failed_at: u64,
    /// Until when some worker could not read `T.ids`.
    pub ids_unread_until: u64,
}

impl Excuses {
    pub(crate) fn disturb(&mut self, until: u64) {
        self.disturbed_until = self.disturbed_until.max(until);
    }

    pub(crate) fn delay_notices(&mut self, until: u64) {
        self.disturb(until);
        self.ids_unread_until = self.ids_unread_until.max(until);
    }
}
