// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Changes to the MPT: by command, by fast registration, by binding and by invalidation.

use std::ops::Range;

use hca::{
    connectx::{FastRegisterSegment, MAX_FAST_REGISTER_PAGES},
    memory::{Mpt, MptState, Mtt},
    wqe::BindSegment,
};

use super::{
    memory::{offset_in_mpt, MIN_PAGE_SHIFT},
    Fault, Kind, Memory, Requester,
};
use crate::{
    bus::{Buffer, Direction},
    violation::Checked,
};

/// The bits of a key's table form that software cannot choose anew.
const FIXED_KEY_BITS: u32 = 0xff_ffff;

fn allow(condition: bool) -> Result<(), Fault> {
    condition.then_some(()).ok_or(Fault::Denied)
}

impl Memory {
    /// Takes over the entry at `index`.
    pub(crate) fn adopt_mpt(&mut self, index: u32, mpt: Mpt) -> Checked {
        let area = self.tables.of(Kind::Mpt).next().copied();
        let Some(area) = area.filter(|area| area.index(mpt.key()) == index) else {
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
        self.context(area.address(index), Mpt::SIZE, Direction::Write)?
            .store(&mpt);
        self.released_mpts.remove(&index);
        self.written_mpts.insert(index);
        Ok(())
    }

    /// Hands an entry back to software.
    pub(crate) fn release_mpt(&mut self, number: u32, mpt: Mpt, slot: &Buffer) -> Checked {
        self.unbind(&mpt)?;
        slot.store(&mpt.with_state(MptState::SOFTWARE));
        if let Some(area) = self.tables.of(Kind::Mpt).next() {
            self.written_mpts.remove(&area.index(number));
            self.released_mpts.insert(area.index(number));
        }
        Ok(())
    }

    /// Takes over the released entries that software has marked as the adapter's again.
    pub(crate) fn synchronise_mpts(&mut self) -> Checked {
        let Some(&area) = self.tables.of(Kind::Mpt).next() else {
            return Ok(());
        };
        for index in self.released_mpts.clone() {
            let mpt: Mpt = self
                .context(area.address(index), Mpt::SIZE, Direction::Read)?
                .load();
            if mpt.state() != MptState::SOFTWARE {
                self.adopt_mpt(index, mpt)?;
            }
        }
        Ok(())
    }

    /// Forgets entries whose memory is going away.
    pub(crate) fn forget_mpts(&mut self, indices: Range<u32>) {
        for index in indices {
            self.written_mpts.remove(&index);
            self.released_mpts.remove(&index);
        }
    }

    /// The entry that `key` names, whatever its variable bits are, if `who` may change it.
    fn changeable(&self, who: Requester, key: u32) -> Result<(Mpt, Buffer), Fault> {
        let found = self.owned_mpt(key)?;
        found
            .filter(|(mpt, _)| (mpt.key() ^ key) & FIXED_KEY_BITS == 0 && mpt.pd() == who.pd)
            .ok_or(Fault::Denied)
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

    pub(crate) fn fast_register(
        &self,
        who: Requester,
        request: &FastRegisterSegment,
    ) -> Result<(), Fault> {
        let key = self.table_form(request.key());
        let (mpt, slot) = self.changeable(who, key)?;
        let remote = request.remote_read() || request.remote_write() || request.atomic();
        allow(mpt.region() && mpt.fast_registration() && mpt.state() == MptState::FREE)?;
        allow(mpt.remote_access() || !remote)?;
        allow((MIN_PAGE_SHIFT..32).contains(&request.page_shift()))?;

        let page_size = 1 << request.page_shift();
        let span = request
            .length()
            .checked_add(request.start() % page_size)
            .ok_or(Fault::Denied)?;
        let pages = span.div_ceil(page_size) as usize;
        allow(pages <= MAX_FAST_REGISTER_PAGES.min(mpt.mtt_entries() as usize))?;
        require!(
            request.page_list() % 64 == 0,
            BadParameter,
            "page list at {:#x}",
            request.page_list()
        );
        let list = self
            .bus
            .buffer(request.page_list(), pages * Mtt::SIZE, Direction::Read)?;
        list.copy_to(&self.mtt(mpt.mtt_address(), 0, pages, Direction::Write)?, 0);

        slot.store(
            &mpt.with_state(MptState::VALID)
                .with_key(key)
                .with_start(request.start())
                .with_length(request.length())
                .with_page_shift(request.page_shift())
                .with_local_read(request.local_read())
                .with_local_write(request.local_write())
                .with_remote_read(request.remote_read())
                .with_remote_write(request.remote_write())
                .with_atomic(request.atomic()),
        );
        Ok(())
    }

    pub(crate) fn bind(&self, who: Requester, request: &BindSegment) -> Result<(), Fault> {
        let key = self.table_form(request.window_key());
        let (window, slot) = self.changeable(who, key)?;
        allow(!window.region() && window.bound_to_qp() == request.type_2())?;
        if request.type_2() {
            allow(window.state() == MptState::FREE && request.length() > 0)?;
        } else {
            allow(!request.zero_based())?;
        }

        // Binding no bytes unbinds a type 1 window.
        let region_key = self.table_form(request.region_key());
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

    pub(crate) fn invalidate(&self, who: Requester, key: u32, remote: bool) -> Result<(), Fault> {
        let key = self.table_form(key);
        let (mpt, slot) = self.changeable(who, key)?;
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
