// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX's registers and doorbells.

use hca::registers::CQ_DOORBELL;
use hca::{connectx as cx, PAGE_SHIFT};

use super::uar::{eq_at, first_user_page, LOG_BLUEFLAME_REGISTER, UAR_PAGES};
use crate::chip::doorbell_record::arm_cq;
use crate::chip::hal::{RegisterHal, ERROR_CODE};
use crate::config::{Config, Quirk};
use crate::firmware::query::{ERROR_BUFFER, ERROR_BUFFER_SIZE};
use crate::firmware::Hca;
use crate::violation::Checked;

/// The clock's offset in the control BAR. It has a page to itself, since user space may map it.
pub(super) const CLOCK: usize = 0x7_8f50;
/// The size of a BlueFlame buffer. WQEs alternate between the two halves of a register.
const BLUEFLAME_BUFFER: usize = 1 << (LOG_BLUEFLAME_REGISTER - 1);
/// What an earlier failure has left in a healthy adapter's error buffer. mlx4 tests only the first
/// word, so a driver must not take the rest for an error.
const OLD_ERROR: &[u8; ERROR_BUFFER_SIZE] =
    b"\0\0\0\0left over from an earlier failure of this adapter's firmware";

/// The register after the health buffer of `quirk=health-buffer`, which is the error buffer.
const READ_GUARD: usize = ERROR_BUFFER + cx::HEALTH_BUFFER_SIZE;
/// What a guarded read gives in place of a register that the emulator lacks, or that a read would change.
const BLOCKED: u32 = 0xbada_cce5;

pub(super) struct Registers;

impl RegisterHal for Registers {
    fn msix_vectors(&self) -> usize {
        64
    }

    fn bar_sizes(&self, _: &Config) -> [u64; 2] {
        // Each UAR page has a BlueFlame page in the upper half.
        [u64::from(2 * UAR_PAGES) << PAGE_SHIFT, 0]
    }

    fn is_ddr_bar(&self, _: u8) -> bool {
        false
    }

    fn hcr_toggles(&self) -> bool {
        true
    }

    fn reset_disables_bars(&self) -> bool {
        false
    }

    fn error_word(&self, halted: bool, offset: usize) -> u32 {
        match halted {
            true => ERROR_CODE,
            false => u32::from_be_bytes(std::array::from_fn(|byte| OLD_ERROR[offset + byte])),
        }
    }

    fn read(&self, hca: &mut Hca, offset: usize) -> Option<u32> {
        match offset {
            cx::CR_FILTER if hca.device.has_quirk(Quirk::HealthBuffer) => {
                Some(u32::from(!hca.filters_accesses) * cx::CR_FILTER_BYPASS)
            }
            _ if hca.filters_accesses && hca.guards_reads => Some(BLOCKED),
            cx::OWNERSHIP => Some(std::mem::replace(&mut hca.claimed, true).into()),
            cx::FLASH_SEMAPHORE => Some(0),
            CLOCK => Some((hca.device.timestamp()? >> 32) as u32),
            _ if offset == CLOCK + 4 => Some(hca.device.timestamp()? as u32),
            _ => None,
        }
    }

    fn write(&self, hca: &mut Hca, offset: usize, value: u32) -> Option<Checked> {
        let can_dump = hca.device.has_quirk(Quirk::HealthBuffer);
        match (offset, value) {
            (cx::OWNERSHIP, 0) => hca.claimed = false,
            (cx::CR_FILTER, 0 | cx::CR_FILTER_BYPASS) if can_dump => {
                hca.filters_accesses = value == 0;
            }
            (READ_GUARD, 0 | 1) if can_dump => hca.guards_reads = value == 1,
            _ => return None,
        }
        Some(Ok(()))
    }

    fn write_doorbell(
        &self,
        hca: &mut Hca,
        page: u32,
        offset: usize,
        words: [u32; 2],
    ) -> Option<Checked> {
        let qpn = cx::SendDoorbell::from_words([words[1]]).qpn();
        if let Some(uar) = page.checked_sub(UAR_PAGES) {
            // A BlueFlame WQE is in the send queue too, so its QPN word serves as a doorbell.
            let names_qp =
                offset % BLUEFLAME_BUFFER == cx::ControlSegment::FIELD.blueflame_qpn.offset;
            let offered = hca.device.params.caps.blueflame();
            return offered.then(|| {
                if names_qp {
                    hca.ring(uar, qpn, true, words)
                } else {
                    Ok(())
                }
            });
        }
        if page < first_user_page(&hca.device)
            || page < cx::EQ_UARS as u32 && offset >= cx::EQ_DOORBELLS
        {
            let (eqn, doorbell) = (eq_at(page, offset)?, cx::EqDoorbell::from_words([words[1]]));
            let device = &mut hca.device;
            let updated = device
                .queues
                .eqs
                .set_consumer_index(eqn, doorbell.consumer_index());
            return Some(updated.and_then(|()| {
                if doorbell.arm() {
                    device.arm_eq(eqn)
                } else {
                    Ok(())
                }
            }));
        }
        match offset {
            cx::SEND_DOORBELL => Some(hca.ring(page, qpn, true, words)),
            CQ_DOORBELL => Some(Ok(())),
            _ if offset == CQ_DOORBELL + 4 => {
                let arm = cx::CqDoorbell::from_words(words);
                Some(arm_cq(
                    &mut hca.device,
                    page,
                    arm.cqn(),
                    arm.command(),
                    arm.sequence(),
                    arm.consumer_index(),
                ))
            }
            _ => None,
        }
    }
}
