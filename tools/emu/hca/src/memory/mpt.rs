// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Changes to MPT entries: by command, by binding a window and by invalidation.

use std::ops::Range;

use hca::memory::{Mpt, MptState};
use hca::wqe::BindSegment;
use wire::Buffer;

use super::access::{allow, AccessError, Accessor};
use super::bus::Direction;
use super::layout::ObjectKind;
use super::translation::{offset_in_mpt, Memory};
use crate::violation::Checked;

/// The bits of the key in an MPT entry that a bind or a fast registration cannot change.
const FIXED_KEY_BITS: u32 = 0xff_ffff;

impl Memory {
    /// Takes over the entry at `index`.
    pub(crate) fn sw2hw_mpt(&mut self, index: u32, mpt: Mpt) -> Checked {
        let table = self.layout.of(ObjectKind::Mpt).next().copied();
        let Some(table) = table.filter(|table| table.index(mpt.key()) == index) else {
            return Err(violation!(
                BadParameter,
                "key {:#x} is not that of MPT {index:#x}",
                mpt.key()
            ));
        };
        let state = if mpt.state() == MptState::FREE {
            MptState::FREE
        } else {
            MptState::VALID
        };
        let mut mpt = mpt.with_state(state).with_window_count(0);
        if !mpt.region() {
            mpt = mpt.with_length(0);
        }
        self.icm_buffer(table.address(index), Mpt::SIZE, Direction::Write)?
            .store(&mpt);
        self.released_mpts.remove(&index);
        self.written_mpts.insert(index);
        Ok(())
    }

    /// Hands an entry back to software.
    pub(crate) fn hw2sw_mpt(&mut self, number: u32, mpt: Mpt, slot: &Buffer) -> Checked {
        self.unbind(&mpt)?;
        slot.store(&mpt.with_state(MptState::SOFTWARE));
        if let Some(table) = self.layout.of(ObjectKind::Mpt).next() {
            self.written_mpts.remove(&table.index(number));
            self.released_mpts.insert(table.index(number));
        }
        Ok(())
    }

    /// Takes over the released entries that software has marked as the adapter's again.
    pub(crate) fn sync_tpt(&mut self) -> Checked {
        let Some(&table) = self.layout.of(ObjectKind::Mpt).next() else {
            return Ok(());
        };
        for index in self.released_mpts.clone() {
            let mpt: Mpt = self
                .icm_buffer(table.address(index), Mpt::SIZE, Direction::Read)?
                .load();
            if mpt.state() != MptState::SOFTWARE {
                self.sw2hw_mpt(index, mpt)?;
            }
        }
        Ok(())
    }

    /// Forgets the entries whose ICM is being unmapped.
    pub(crate) fn forget_mpts(&mut self, indices: Range<u32>) {
        for index in indices {
            self.written_mpts.remove(&index);
            self.released_mpts.remove(&index);
        }
    }

    /// The entry that `key` names, whatever its variable bits are, if `who` may change it.
    pub(crate) fn changeable_mpt(
        &self,
        who: Accessor,
        key: u32,
    ) -> Result<(Mpt, Buffer), AccessError> {
        let found = self.owned_mpt(key)?;
        found
            .filter(|(mpt, _)| (mpt.key() ^ key) & FIXED_KEY_BITS == 0 && mpt.pd() == who.pd)
            .ok_or(AccessError::Denied)
    }

    fn count_windows(&self, region_key: u32, change: i32) -> Checked {
        if let Some((region, slot)) = self.owned_mpt(region_key)? {
            slot.store(
                &region.with_window_count(region.window_count().saturating_add_signed(change)),
            );
        }
        Ok(())
    }

    /// If `mpt` is a bound window, lets go of its region.
    fn unbind(&self, mpt: &Mpt) -> Checked {
        if !mpt.region() && mpt.state() == MptState::VALID && mpt.length() > 0 {
            self.count_windows(mpt.parent_key(), -1)?;
        }
        Ok(())
    }

    pub(crate) fn bind(&self, who: Accessor, request: &BindSegment) -> Result<(), AccessError> {
        let key = self.key_to_index(request.window_key());
        let (window, slot) = self.changeable_mpt(who, key)?;
        allow(!window.region() && window.bound_to_qp() == request.type_2())?;
        if request.type_2() {
            allow(window.state() == MptState::FREE && request.length() > 0)?;
        } else {
            allow(!request.zero_based())?;
        }

        // Binding no bytes unbinds a type 1 window.
        let region_key = self.key_to_index(request.region_key());
        if request.length() > 0 {
            let (region, _) = self.valid_mpt(region_key)?;
            allow(region.region() && region.bind() && region.pd() == who.pd)?;
            allow(region.local_write() || !(request.remote_write() || request.atomic()))?;
            offset_in_mpt(request.address(), request.length(), &region)?;
            self.count_windows(region_key, 1)?;
        }
        self.unbind(&window)?;

        slot.store(
            &window
                .with_state(MptState::VALID)
                .with_key(key)
                .with_parent_key(region_key)
                .with_qpn(who.qpn)
                .with_start(if request.zero_based() {
                    0
                } else {
                    request.address()
                })
                .with_length(request.length())
                .with_mtt_address(request.address())
                .with_remote_read(request.remote_read())
                .with_remote_write(request.remote_write())
                .with_atomic(request.atomic()),
        );
        Ok(())
    }

    pub(crate) fn invalidate(
        &self,
        who: Accessor,
        key: u32,
        remote: bool,
    ) -> Result<(), AccessError> {
        let key = self.key_to_index(key);
        let (mpt, slot) = self.changeable_mpt(who, key)?;
        allow(if remote {
            mpt.remote_invalidate()
        } else {
            mpt.local_invalidate()
        })?;
        if mpt.state() == MptState::FREE {
            return Ok(());
        }
        allow(mpt.key() == key && mpt.window_count() == 0 && !mpt.physical())?;
        allow(mpt.region() || !remote || mpt.qpn() == who.qpn)?;
        self.unbind(&mpt)?;
        slot.store(&mpt.with_state(MptState::FREE));
        Ok(())
    }
}
