// SPDX-License-Identifier: GPL-2.0

//! Ethernet addresses, and the lists of them that an interface listens to.

use crate::bindings;
use core::marker::PhantomData;
use kernel::container_of;

/// An Ethernet address, in the order in which it is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    /// The address of all stations.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// Whether an interface may have it: it is neither a group's address nor zero.
    pub fn is_valid(self) -> bool {
        self.0[0] & 1 == 0 && self != Self::default()
    }
}

/// The rest of a list of addresses.
///
/// # Invariants
///
/// `head` heads a list of `netdev_hw_addr` that does not change for `'a`. `next` is in that list.
#[derive(Clone)]
pub struct Addresses<'a> {
    head: *mut bindings::list_head,
    next: *mut bindings::list_head,
    _list: PhantomData<&'a bindings::netdev_hw_addr_list>,
}

impl Addresses<'_> {
    /// # Safety
    ///
    /// `list` is valid, and does not change while the result or a clone of it exists.
    pub(crate) unsafe fn from_raw(list: *mut bindings::netdev_hw_addr_list) -> Self {
        // SAFETY: By the safety requirements.
        let (head, next) = unsafe { (&raw mut (*list).list, (*list).list.next) };
        // INVARIANT: By the safety requirements.
        Self {
            head,
            next,
            _list: PhantomData,
        }
    }
}

impl Iterator for Addresses<'_> {
    type Item = MacAddress;

    fn next(&mut self) -> Option<MacAddress> {
        if self.next == self.head {
            return None;
        }
        // SAFETY: By the invariant, a link other than the head is part of a valid entry.
        let entry = unsafe { &*container_of!(self.next, bindings::netdev_hw_addr, list) };
        // INVARIANT: It is the next link of the same list.
        self.next = entry.list.next;
        entry.addr.first_chunk().copied().map(MacAddress)
    }
}

/// What an interface is to receive, besides broadcasts and frames for its own address.
pub struct RxMode<'a> {
    /// Every frame.
    pub promiscuous: bool,
    /// Every multicast frame.
    pub all_multicast: bool,
    /// Frames for these further addresses.
    pub unicast: Addresses<'a>,
    /// Frames for these groups.
    pub multicast: Addresses<'a>,
}
