// SPDX-License-Identifier: GPL-2.0

//! ConnectX, ConnectX-2 and ConnectX-3.
//!
//! Contexts name a ring by its MTT entries, and a doorbell record by its bus address.

#[cfg(MODULE)]
mod boot;
#[cfg(MODULE)]
mod counters;
#[cfg(MODULE)]
pub mod datapath;
#[cfg(MODULE)]
mod objects;
#[cfg(MODULE)]
mod port;
mod qp;

use hca::connectx::RingPages;

/// The hardware blocks of a ConnectX.
pub struct ConnectX {
    /// The ports can sense their protocol, although firmware does not say so.
    pub senses_ports: bool,
}

/// The logarithm of the adapter's pages in a host page. UARs and rings are made of host pages.
#[cfg(MODULE)]
pub(crate) const LOG_PAGES_PER_HOST_PAGE: u8 = kernel::page::PAGE_SHIFT as u8 - hca::PAGE_SHIFT;
#[cfg(not(MODULE))]
const LOG_PAGES_PER_HOST_PAGE: u8 = 0;

/// Selects no traffic counter.
pub(crate) const NO_COUNTER: u8 = 0xff;

/// Names the ring whose MTT entries start at `mtt`.
pub(crate) fn ring_pages(mtt: u64) -> RingPages {
    RingPages::zeroed()
        .with_log_page_size(LOG_PAGES_PER_HOST_PAGE)
        .with_mtt_offset(mtt)
}
