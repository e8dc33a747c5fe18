// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SRQs that grow: by RESIZE_SRQ on ConnectX, and by MODIFY_MPT on Tavor.

use hca::{
    command::{Hcr, Opcode, Status},
    connectx::{RingPages, SrqContext},
    firmware::DeviceCaps,
    infinihost::modifier::RESIZE_REGION,
    memory::Mpt,
    qp::{QpContext, Service},
    wqe::SendOpcode,
    PAGE_SIZE,
};
use mlxrs_emu_fabric::Rule;

use crate::host::{bytes, command, pair, Chip, Host, Region, Srq};

/// As many as fill two pages.
const LOG_SLOTS: u8 = 7;

fn resize_srq(ring: &Region) -> SrqContext {
    SrqContext::zeroed()
        .with_log_size(LOG_SLOTS)
        .with_pages(ring.pages())
}

fn resize_region(ring: &Region) -> Mpt {
    Mpt::zeroed()
        .with_length(2 * PAGE_SIZE as u64)
        .with_mtt_address(ring.mtt)
}

fn grow_command(host: &Host, srq: &Srq) -> Hcr {
    match host.chip {
        Chip::ConnectX => command(Opcode::RESIZE_SRQ, 0, srq.number),
        _ => command(Opcode::MODIFY_MPT, RESIZE_REGION, srq.ring.key),
    }
}

#[test]
fn a_grown_srq_keeps_its_requests_and_takes_more() {
    for chip in ["connectx3", "tavor"] {
        let [mut a, mut b] = pair(chip);
        let mut srq = b.create_srq(0);
        let mut to = b.create_qp_with(
            QpContext::zeroed().with_has_srq(true).with_srqn(srq.number),
            4,
        );
        let mut from = a.create_qp(Service::RC);
        a.connect(&from, b.lid(), to.number);
        b.connect(&to, a.lid(), from.number);
        let (source, target, ring) = (a.register(1), b.register(1), b.register(2));
        let mut deliver = |b: &Host, slot: u8| {
            a.write(&source, 0, &[slot + 1]);
            a.send(
                &mut from,
                SendOpcode::SEND,
                &[&source.local(0, 1).to_bytes()],
            );
            assert_eq!(
                (a.errors(&mut from), b.errors(&mut to)),
                (vec![None], vec![None])
            );
            assert_eq!(b.read(&target, slot.into(), 1), [slot + 1], "{chip}");
        };
        (0..8).for_each(|slot| b.receive_shared(&mut srq, &[target.local(slot, 1)]));
        (0..3).for_each(|slot| deliver(&b, slot));

        b.write(&ring, 0, &b.read(&srq.ring, 0, PAGE_SIZE));
        let mailbox = match b.chip {
            Chip::ConnectX => bytes(&resize_srq(&ring)),
            _ => bytes(&resize_region(&ring)),
        };
        assert_eq!(b.run(grow_command(&b, &srq), &mailbox), Ok(0));
        b.write(&srq.ring, 0, &[0xff; PAGE_SIZE]);
        (srq.ring, srq.slots) = (ring, 1 << LOG_SLOTS);

        (8..120).for_each(|slot| b.receive_shared(&mut srq, &[target.local(slot, 1)]));
        if b.chip == Chip::ConnectX {
            b.must(Opcode::QUERY_SRQ, srq.number, &[]);
            let context: SrqContext = b.output();
            assert_eq!((context.log_size(), context.posted()), (LOG_SLOTS, 117));
        }
        (3..120).for_each(|slot| deliver(&b, slot));
    }
}

#[test]
fn resize_srq_takes_only_a_larger_ring_that_is_in_reach() {
    let mut host = Host::alone("connectx3").boot();
    let (srq, ring) = (host.create_srq(0), host.register(2));
    let good = resize_srq(&ring);
    let unmapped = RingPages::zeroed().with_mtt_offset(1 << 30);
    for (mailbox, rule) in [
        (good.with_log_size(3), Rule::BadParameter),
        (good.with_log_size(15), Rule::BadParameter),
        (good.with_log_stride(3), Rule::BadParameter),
        (good.with_pd(1), Rule::BadParameter),
        (good.with_log_size(LOG_SLOTS + 1), Rule::MissingPage),
        (good.with_pages(unmapped), Rule::UnmappedContext),
    ] {
        let result = host.run(grow_command(&host, &srq), &mailbox.to_bytes());
        assert_eq!(
            (result.is_err(), host.violations()),
            (true, vec![rule]),
            "{mailbox:x?}"
        );
        host.must(Opcode::QUERY_SRQ, srq.number, &[]);
        assert_eq!(host.output::<SrqContext>().pages(), srq.ring.pages());
    }
}

#[test]
fn modify_mpt_takes_only_a_longer_region_that_is_in_reach() {
    let mut host = Host::alone("tavor").boot();
    let (srq, ring) = (host.create_srq(0), host.register(2));
    let good = resize_region(&ring);
    for (mailbox, rule) in [
        (good.with_length(64), Rule::BadParameter),
        (good.with_mtt_address(ring.mtt + 8), Rule::BadParameter),
        (good.with_local_read(true), Rule::BadParameter),
        (good.with_length(good.length() + 1), Rule::MissingPage),
    ] {
        let result = host.run(grow_command(&host, &srq), &mailbox.to_bytes());
        assert_eq!(
            (result.is_err(), host.violations()),
            (true, vec![rule]),
            "{mailbox:x?}"
        );
    }
}

#[test]
fn only_firmware_that_offers_growth_has_its_command() {
    for (config, offered) in [
        ("connectx3", true),
        ("connectx3,srq-resize=off", false),
        ("arbel", false),
    ] {
        let mut host = Host::alone(config).boot();
        host.must(Opcode::QUERY_DEV_CAP, 0, &[]);
        assert_eq!(host.output::<DeviceCaps>().resize_srq(), offered);

        let (srq, ring) = (host.create_srq(0), host.register(2));
        let result = host.run(grow_command(&host, &srq), &resize_srq(&ring).to_bytes());
        let expected = match offered {
            true => (Ok(0), vec![]),
            false => (Err(Status::BAD_OP), vec![Rule::UnknownCommand]),
        };
        assert_eq!((result, host.violations()), expected);
    }
}
