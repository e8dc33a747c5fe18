// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniHost's MPT entries and its EQ, CQ and SRQ contexts, and the commands that resize them.

use hca::infinihost::{
    self as ih, modifier, ArbelSrqContext, CqContext, Cqe, EqContext, RecordKind, TavorSrqContext,
};
use hca::memory::Mpt;
use hca::wqe::UNIT;
use hca::{Layout, PAGE_SHIFT};
use wire::Buffer;

use super::chain::{Chain, Style};
use super::cqe;
use super::ddr::MTT_SEGMENT_SIZE;
use crate::chip::doorbell_record::DoorbellRecord;
use crate::chip::receive_queue::{Format, ReceiveQueue};
use crate::chip::wq_layout::{check_queue_size, WqLayout};
use crate::device::Device;
use crate::firmware::queues::check_resize;
use crate::firmware::{existing, Command, ContextHal, Hca, Mailbox, Reply};
use crate::memory::{Direction, ObjectKind, Ring};
use crate::queue::{Consumer, Cq, EntryRing, Eq, Ownership, Srq};
use crate::violation::Checked;

fn entry_ring(key: u32, pd: u32, start: u64, log_count: u8) -> EntryRing {
    EntryRing {
        ring: Ring::Region { key, pd, start },
        log_count,
        stride: Cqe::SIZE,
        ownership: Ownership::HandedBack,
    }
}

/// An Arbel doorbell record, by its index among those of a UAR.
pub(super) fn record(
    device: &Device,
    uar: u32,
    index: u32,
    kind: RecordKind,
    queue: u32,
) -> Checked<DoorbellRecord> {
    let log_bytes = device.params.init.log_uar_context_pages() + PAGE_SHIFT;
    let offset = u64::from(index) * ih::Record::SIZE as u64;
    let inside = uar >> device.params.init.log_uars() == 0 && offset >> log_bytes == 0;
    require!(
        inside,
        BadParameter,
        "there is no record {index:#x} in UAR {uar}"
    );
    let address = device
        .params
        .init
        .uar_context_base()
        .wrapping_add((u64::from(uar) << log_bytes) + offset);
    Ok(DoorbellRecord::Tagged {
        address,
        kind,
        queue,
    })
}

pub(super) struct Contexts {
    pub(super) mem_free: bool,
}

impl ContextHal for Contexts {
    fn check_key(&self, device: &Device, mpt: &Mpt) -> Checked {
        if self.mem_free && device.params.init.sinai_keys() {
            require!(
                (mpt.key() >> 23) & 1 == (mpt.key() >> 3) & 1,
                BadParameter,
                "bit 23 of the key is not bit 3"
            );
        }
        Ok(())
    }

    fn windows_enabled(&self, device: &Device) -> bool {
        device.params.caps.windows()
    }

    fn decode_eq(&self, _: &Device, mailbox: &Mailbox) -> Checked<Eq> {
        let context: EqContext = mailbox.get();
        require!(
            context.translated(),
            BadParameter,
            "rings at physical addresses are not emulated"
        );
        let (pd, armed) = match self.mem_free {
            true => (context.arbel_pd(), ih::ARBEL_EQ_ARMED),
            false => (context.tavor_pd(), ih::TAVOR_EQ_ARMED),
        };
        let vector = context
            .interrupt()
            .checked_sub(ih::FIRST_MSIX_INTERRUPT)
            .map(u16::from);
        Ok(Eq::new(
            entry_ring(context.key(), pd, context.start(), context.log_size()),
            vector,
            context.state() == armed,
        ))
    }

    fn decode_cq(&self, device: &Device, mailbox: &Mailbox, cqn: u32) -> Checked<Cq> {
        let context: CqContext = mailbox.get();
        require!(
            context.translated(),
            BadParameter,
            "rings at physical addresses are not emulated"
        );
        require!(
            context.cqn() == cqn,
            BadParameter,
            "the context is that of CQ {:#x}",
            context.cqn()
        );
        let consumer = match self.mem_free {
            true => record(
                device,
                context.uar(),
                context.consumer_record(),
                RecordKind::CQ_CONSUMER,
                cqn,
            )?
            .into_consumer(),
            false => Consumer::Counted(0),
        };
        let entries = entry_ring(
            context.key(),
            context.pd(),
            context.start(),
            context.log_size(),
        );
        Ok(Cq::new(
            entries,
            context.eqn().into(),
            context.uar(),
            consumer,
            cqe::write,
        ))
    }

    fn decode_srq(&self, device: &Device, mailbox: &Mailbox, srqn: u32) -> Checked<Srq> {
        let (queue, pd, uar, limit, context) = if self.mem_free {
            let context: ArbelSrqContext = mailbox.get();
            check_queue_size(
                context.log_size(),
                device.params.caps.log_max_srq_size() + 1,
            )?;
            let ring = Ring::Region {
                key: context.key(),
                pd: context.pd(),
                start: context.wqe_base(),
            };
            let layout = WqLayout::new(ring, 0, context.log_size(), context.log_stride());
            let record = record(
                device,
                context.uar(),
                context.record(),
                RecordKind::SRQ,
                srqn,
            )?;
            let queue = ReceiveQueue::boxed(Format::ArbelSrq, layout, record);
            (
                queue,
                context.pd(),
                context.uar(),
                context.limit(),
                context.to_bytes().into(),
            )
        } else {
            let context: TavorSrqContext = mailbox.get();
            let stride = usize::from(context.stride()) * UNIT;
            require!(
                stride.is_power_of_two() && stride <= device.params.caps.max_send_wqe_size().into(),
                BadParameter,
                "an SRQ with requests of {stride} bytes"
            );
            let ring = Ring::Region {
                key: context.key(),
                pd: context.pd(),
                start: u64::from(context.wqe_base()) << 32,
            };
            let queue = Chain::boxed(
                ring,
                Style::TavorShared {
                    size: context.stride(),
                },
            );
            (
                queue,
                context.pd(),
                context.uar(),
                context.limit(),
                context.to_bytes().into(),
            )
        };
        Ok(Srq {
            queue,
            pd,
            uar,
            cqn: 0,
            xrcd: 0,
            limit,
            context,
            failed: false,
        })
    }

    fn encode_srq(&self, srq: &Srq, posted: u16, mailbox: &Mailbox) -> Reply {
        if self.mem_free {
            mailbox.put(
                &ArbelSrqContext::read_from(&srq.context)
                    .with_limit(srq.limit)
                    .with_posted(posted),
            )
        } else {
            mailbox.put(
                &TavorSrqContext::read_from(&srq.context)
                    .with_limit(srq.limit)
                    .with_posted(posted),
            )
        }
    }
}

pub(super) fn resize_cq(hca: &mut Hca, command: &Command) -> Reply {
    let device = &mut hca.device;
    let mailbox = command.inbox(device)?;
    let cq = existing(ObjectKind::Cq, device.queues.cqs.get_mut(command.number()))?;
    command.check_modifier(&[modifier::RESIZE_CQ])?;
    let context: CqContext = mailbox.get();
    let pd = match cq.entries.ring {
        Ring::Region { pd, .. } => pd,
        Ring::Pages { .. } => 0,
    };
    let new = entry_ring(context.key(), pd, context.start(), context.log_size());
    let pending = check_resize(
        cq,
        &device.memory,
        &new,
        device.params.caps.log_max_cq_size(),
    )?;
    cq.resize(&device.memory, new, pending)?;
    Ok(0)
}

/// Gives a region more pages under the same key, which is how an SRQ grows on Tavor.
pub(super) fn modify_mpt(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[modifier::RESIZE_REGION])?;
    let request: Mpt = command.inbox(&hca.device)?.get();
    let memory = &hca.device.memory;
    let (old, slot) = existing(ObjectKind::Mpt, memory.owned_mpt(command.input_modifier)?)?;
    let with_new_pages = |mpt: Mpt| {
        mpt.with_length(request.length())
            .with_mtt_address(request.mtt_address())
    };
    require!(
        request == with_new_pages(Mpt::zeroed()) && request.mtt_address() % MTT_SEGMENT_SIZE == 0,
        BadParameter,
        "only the length and the MTT segment can change: {request:x?}"
    );
    require!(
        old.region() && !old.physical() && old.length() <= request.length(),
        BadParameter,
        "{old:x?} cannot grow to {:#x} bytes",
        request.length()
    );
    let new = with_new_pages(old);
    memory.resolve_region(
        &new,
        (0, new.length()),
        Direction::Read,
        &mut Buffer::default(),
    )?;
    slot.store(&new);
    Ok(0)
}
