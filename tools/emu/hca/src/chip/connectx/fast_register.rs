// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fast registration, which only ConnectX has.

use hca::connectx::{FastRegisterSegment, MAX_FAST_REGISTER_PAGES};
use hca::memory::{MptState, Mtt};

use crate::memory::{allow, AccessError, Accessor, Direction, Memory, MIN_PAGE_SHIFT};

pub(super) fn fast_register(
    memory: &Memory,
    who: Accessor,
    request: &FastRegisterSegment,
) -> Result<(), AccessError> {
    let key = memory.key_to_index(request.key());
    let (mpt, slot) = memory.changeable_mpt(who, key)?;
    let remote = request.remote_read() || request.remote_write() || request.atomic();
    allow(mpt.region() && mpt.fast_registration() && mpt.state() == MptState::FREE)?;
    allow(mpt.remote_access() || !remote)?;
    allow((MIN_PAGE_SHIFT..32).contains(&request.page_shift()))?;

    let page_size = 1 << request.page_shift();
    let span = request
        .length()
        .checked_add(request.start() % page_size)
        .ok_or(AccessError::Denied)?;
    let pages = span.div_ceil(page_size) as usize;
    allow(pages <= MAX_FAST_REGISTER_PAGES.min(mpt.mtt_entries() as usize))?;
    require!(
        request.page_list() % 64 == 0,
        BadParameter,
        "page list at {:#x}",
        request.page_list()
    );
    let list = memory
        .bus
        .buffer(request.page_list(), pages * Mtt::SIZE, Direction::Read)?;
    list.copy_to(
        &memory.mtt(mpt.mtt_address(), 0, pages, Direction::Write)?,
        0,
    );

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
