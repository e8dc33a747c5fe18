// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address vectors: the destinations of datagrams.

use crate::buffer::Buffer;
use crate::chip::Model;
use crate::error::{Result, ENOMEM};
use crate::lock::wait_for;
use crate::slots::Pair;
use hca::infinihost::{MemFreeRate, TavorDatagramSegment, TavorRate};
use hca::qp::AddressVector;
use std::sync::{Arc, Mutex, Weak};

/// What an address vector needs to know of its port.
#[derive(Clone, Copy, Default)]
pub struct Port {
    pub gids: u32,
    pub mbps: u32,
    pub is_ethernet: bool,
}

/// The code of the fastest rate within `limit` Mb/s, or else of the slowest. `rate` is the limit as
/// verbs number it.
pub fn static_rate(model: Model, port: Port, rate: u8, limit: u32) -> u8 {
    const CONNECTX_OFFSET: u8 = 5;
    let fastest_first = match model {
        _ if limit >= port.mbps => return 0,
        Model::ConnectX => return rate.saturating_add(CONNECTX_OFFSET),
        Model::Tavor => [
            (TavorRate::GBPS_10.0, 10_000),
            (TavorRate::GBPS_5.0, 5_000),
            (TavorRate::GBPS_2_5.0, 0),
        ],
        Model::Arbel => [
            (MemFreeRate::HALF.0, port.mbps / 2),
            (MemFreeRate::QUARTER.0, port.mbps / 4),
            (MemFreeRate::EIGHTH.0, 0),
        ],
    };
    let found = fastest_first.iter().find(|&&(_, mbps)| mbps <= limit);
    found.map_or(0, |&(code, _)| code)
}

/// Adds what is particular to the chip to a `vector` whose GID index counts within its port.
pub fn amend(model: Model, port: Port, vector: AddressVector) -> AddressVector {
    const MESSAGES_OF_2048_BYTES: u8 = 3;
    if model == Model::ConnectX {
        return vector;
    }
    let vector = vector.with_max_message(MESSAGES_OF_2048_BYTES);
    if vector.has_grh() {
        let first = u32::from(vector.port().saturating_sub(1)) * port.gids;
        vector.with_gid_index((first + u32::from(vector.gid_index())) as u8)
    } else {
        // Arbel needs this even though it sends no GID.
        vector.with_dgid(2u128.to_be_bytes())
    }
}

/// A registered page of vectors, which Tavor fetches when it sends.
struct Page {
    buffer: Arc<Buffer>,
    taken: Mutex<u128>,
}

/// A PD's pages of vectors. Each goes with its last vector, as its region keeps the PD busy.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Weak<Page>>>);

pub struct Av {
    /// What goes into each WQE.
    pub words: [u32; AddressVector::WORDS],
    /// What follows the Q_Key there.
    pub ethernet: [u32; 2],
    place: Option<(Arc<Page>, u32)>,
}

impl Av {
    /// A vector that is copied into each WQE.
    pub fn copied(vector: AddressVector) -> Self {
        Self {
            words: *vector.words(),
            ethernet: [0; 2],
            place: None,
        }
    }

    /// The same on an Ethernet port, where the next hop is `mac`.
    pub fn for_roce(vector: AddressVector, mac: u64, vlan: Option<u16>) -> Self {
        let (words, ethernet) = queue::connectx::roce::destination(vector, mac, vlan);
        Self {
            words,
            ethernet,
            place: None,
        }
    }

    /// A vector that WQEs point to. `new_page` registers a page at its own address.
    pub fn fetched(
        vector: AddressVector,
        pool: &Pool,
        new_page: impl FnOnce() -> Result<Buffer>,
    ) -> Result<Self> {
        let mut pages = wait_for(&pool.0);
        pages.retain(|page| page.strong_count() != 0);
        let has_room = |page: &Arc<Page>| *wait_for(&page.taken) != u128::MAX;
        let page = match pages.iter().rev().filter_map(Weak::upgrade).find(has_room) {
            Some(page) => page,
            None => {
                let (buffer, taken) = (Arc::new(new_page()?), Mutex::new(0));
                let page = Arc::new(Page { buffer, taken });
                pages.push(Arc::downgrade(&page));
                page
            }
        };

        let mut taken = wait_for(&page.taken);
        let index = taken.trailing_ones();
        let offset = index as usize * AddressVector::SIZE;
        for (offset, words) in (offset..).step_by(8).zip(vector.words().chunks_exact(2)) {
            Pair::new(&page.buffer, offset)?.set(words.try_into().or(Err(ENOMEM))?);
        }
        *taken |= 1 << index;
        let [words @ .., _, _, _, _] = *TavorDatagramSegment::zeroed()
            .with_key(page.buffer.key())
            .with_address(page.buffer.address() + offset as u64)
            .words();
        Ok(Self {
            words,
            ethernet: [0; 2],
            place: Some((page.clone(), index)),
        })
    }
}

impl Drop for Av {
    fn drop(&mut self) {
        if let Some((page, index)) = &self.place {
            *wait_for(&page.taken) &= !(1 << index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_rate_is_the_fastest_within_the_limit() {
        let port = Port {
            gids: 32,
            mbps: 20_000,
            is_ethernet: false,
        };
        let codes = |model| {
            [2_500, 5_000, 10_000, 14_000, 20_000].map(|mbps| static_rate(model, port, 3, mbps))
        };
        assert_eq!(codes(Model::Tavor), [1, 3, 2, 2, 0]);
        assert_eq!(codes(Model::Arbel), [2, 1, 3, 3, 0]);
        assert_eq!(codes(Model::ConnectX), [8, 8, 8, 8, 0]);
    }
}
