// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX's EQ, CQ and SRQ contexts, and the commands that change a CQ or an SRQ.

use std::time::Duration;

use hca::connectx::{self as cx, modifier, CqContext, Cqe, EqContext, RingPages, SrqContext};
use hca::{Layout, PAGE_SHIFT};

use super::caps::FUNCTION_EQS;
use super::cqe;
use super::uar::check_user_page;
use crate::chip::doorbell_record::DoorbellRecord;
use crate::chip::receive_queue::{Format, ReceiveQueue};
use crate::chip::wq_layout::{check_queue_size, WqLayout};
use crate::config::Quirk;
use crate::device::Device;
use crate::firmware::queues::check_resize;
use crate::firmware::{existing, Command, ContextHal, Hca, Mailbox, Reply};
use crate::injection::Occasion;
use crate::memory::{ObjectKind, Ring};
use crate::queue::{Cq, EntryRing, Eq, Moderation, Ownership, Srq};
use crate::violation::Checked;

pub(super) fn ring(pages: RingPages, start: u32) -> Ring {
    let page_shift = (pages.log_page_size() + PAGE_SHIFT).into();
    Ring::Pages {
        mtt_address: pages.mtt_offset(),
        page_shift,
        start: start.into(),
    }
}

/// `page_offset` is in units of 32 bytes.
fn entry_ring(pages: RingPages, page_offset: u8, log_count: u8, stride: usize) -> EntryRing {
    EntryRing {
        ring: ring(pages, u32::from(page_offset) * 32),
        log_count,
        stride,
        ownership: Ownership::Alternating,
    }
}

fn cq_ring(context: CqContext, stride: usize) -> EntryRing {
    entry_ring(
        context.pages(),
        context.page_offset(),
        context.log_size(),
        stride,
    )
}

fn stride(large: bool) -> usize {
    Cqe::SIZE << u8::from(large)
}

fn moderation(context: CqContext) -> Moderation {
    Moderation {
        count: context.moderation_count().into(),
        period: Duration::from_micros(context.moderation_period().into()),
    }
}

pub(super) struct Contexts;

impl ContextHal for Contexts {
    fn windows_enabled(&self, device: &Device) -> bool {
        device.params.init.windows()
    }

    fn check_eqn(&self, device: &Device, eqn: u32) -> Checked {
        let is_own = !device.has_quirk(Quirk::SystemEqs) || FUNCTION_EQS.contains(&eqn);
        require!(is_own, ObjectState, "the EQ is another function's");
        Ok(())
    }

    fn decode_eq(&self, device: &Device, mailbox: &Mailbox) -> Checked<Eq> {
        let context: EqContext = mailbox.get();
        let entries = entry_ring(
            context.pages(),
            context.page_offset(),
            context.log_size(),
            stride(device.params.init.eqe_64()),
        );
        Ok(Eq::new(
            entries,
            Some(context.vector()),
            context.state() == cx::EQ_ARMED,
        ))
    }

    fn decode_cq(&self, device: &Device, mailbox: &Mailbox, _: u32) -> Checked<Cq> {
        let context: CqContext = mailbox.get();
        let plain = !(context.collapsed() || context.ignore_overrun());
        require!(
            plain,
            BadParameter,
            "collapsing and ignoring overruns were not offered"
        );
        require!(
            context.record() % 8 == 0,
            BadParameter,
            "record at {:#x}",
            context.record()
        );
        check_user_page(device, context.uar())?;
        let entries = cq_ring(context, stride(device.params.init.cqe_64()));
        let consumer = DoorbellRecord::Bus(context.record()).into_consumer();
        let mut cq = Cq::new(
            entries,
            context.eqn().into(),
            context.uar(),
            consumer,
            cqe::write,
        );
        // mlx4 passes on a user's wish for timestamps whether or not firmware has them.
        cq.timestamps = context.timestamps();
        cq.moderation = moderation(context);
        Ok(cq)
    }

    fn decode_srq(&self, device: &Device, mailbox: &Mailbox, _: u32) -> Checked<Srq> {
        let context: SrqContext = mailbox.get();
        check_queue_size(context.log_size(), device.params.caps.log_max_srq_size())?;
        let ring = ring(context.pages(), u32::from(context.page_offset()) * 64);
        let layout = WqLayout::new(ring, 0, context.log_size(), context.log_stride());
        Ok(Srq {
            queue: ReceiveQueue::boxed(
                Format::ConnectXSrq,
                layout,
                DoorbellRecord::Bus(context.record()),
            ),
            pd: context.pd(),
            uar: 0,
            cqn: context.cqn(),
            xrcd: context.xrcd(),
            limit: context.limit(),
            context: context.to_bytes().into(),
            failed: false,
        })
    }

    fn encode_srq(&self, srq: &Srq, posted: u16, mailbox: &Mailbox) -> Reply {
        mailbox.put(
            &SrqContext::read_from(&srq.context)
                .with_limit(srq.limit)
                .with_posted(posted),
        )
    }
}

pub(super) fn modify_cq(hca: &mut Hca, command: &Command) -> Reply {
    let device = &mut hca.device;
    let mailbox = command.inbox(device)?;
    let cq = existing(ObjectKind::Cq, device.queues.cqs.get_mut(command.number()))?;
    command.check_modifier(&[modifier::MODERATE_CQ, modifier::RESIZE_CQ])?;
    if command.modifier == modifier::MODERATE_CQ {
        cq.moderation = moderation(mailbox.get());
        return Ok(0);
    }
    let new = cq_ring(mailbox.get(), cq.entries.stride);
    check_resize(
        cq,
        &device.memory,
        &new,
        device.params.caps.log_max_cq_size(),
    )?;
    let (marker, owner) = cq.resize_after_marker(&device.memory, new)?;
    if device.monitor.injector.strike(Occasion::Marker).is_none() {
        cqe::write_resize_marker(&marker, owner);
    }
    Ok(0)
}

/// Moves an SRQ to a larger ring, in which software has given each slot its old number.
pub(super) fn resize_srq(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[0])?;
    let device = &mut hca.device;
    let request: SrqContext = command.inbox(device)?.get();
    let srq = existing(
        ObjectKind::Srq,
        device.queues.srqs.get_mut(command.input_modifier),
    )?;
    let old = SrqContext::read_from(&srq.context);
    let with_new_ring = |context: SrqContext| {
        context
            .with_log_size(request.log_size())
            .with_page_offset(request.page_offset())
            .with_pages(request.pages())
    };
    let bare = with_new_ring(SrqContext::zeroed());
    require!(
        request == bare || request == bare.with_log_stride(old.log_stride()),
        BadParameter,
        "only the size and the pages can change: {request:x?}"
    );
    check_queue_size(request.log_size(), device.params.caps.log_max_srq_size())?;
    let ring = ring(request.pages(), u32::from(request.page_offset()) * 64);
    srq.queue.grow(&device.memory, ring, request.log_size())?;
    srq.context = with_new_ring(old).to_bytes().into();
    Ok(0)
}
