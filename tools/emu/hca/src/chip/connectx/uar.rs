// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How ConnectX divides its UAR BAR among EQs, other queues and BlueFlame.

use hca::{connectx as cx, PAGE_SHIFT};

use crate::device::Device;
use crate::violation::Checked;

pub(super) const LOG_UAR_AREA_MIB: u8 = 2;
pub(super) const UAR_PAGES: u32 = 1 << (20 + LOG_UAR_AREA_MIB - PAGE_SHIFT);
pub(super) const LOG_BLUEFLAME_REGISTER: u8 = 9;

/// The first UAR for QPs and CQs. mlx4 keeps them off the pages of EQ doorbells, unless QUERY_FUNC
/// has told it where to start.
pub(super) fn first_user_page(device: &Device) -> u32 {
    match device.params.caps.system_eqs() {
        0 => cx::EQ_UARS as u32,
        _ => device.params.caps.reserved_uars().into(),
    }
}

pub(super) fn check_user_page(device: &Device, uar: u32) -> Checked {
    require!(
        (first_user_page(device)..UAR_PAGES).contains(&uar),
        BadParameter,
        "UAR {uar} is not for queues"
    );
    Ok(())
}

/// The EQ whose doorbell is at `offset` in `page`.
pub(super) fn eq_at(page: u32, offset: usize) -> Option<u32> {
    let offset = offset
        .checked_sub(cx::EQ_DOORBELLS)
        .filter(|offset| offset % cx::EQ_DOORBELL_STRIDE == 0)?;
    let slot = Some(offset / cx::EQ_DOORBELL_STRIDE).filter(|&slot| slot < cx::EQS_PER_UAR)?;
    Some(page * cx::EQS_PER_UAR as u32 + slot as u32)
}
