// SPDX-License-Identifier: GPL-2.0

//! Asking firmware what it offers, and choosing the sizes and places of the tables.

use crate::{
    caps::{
        power,
        Caps,
        PortType,
        Protocol, //
    },
    cmd::{
        Cmd,
        Command, //
    },
    firmware::Firmware,
    hal::blocks::{
        Model,
        Options, //
    },
    icm::plan::Kind, //
};
use hca::{
    command::Opcode,
    firmware::InitHca,
    memory::Mtt,
    registers::UAR_BAR, //
};
use kernel::{
    fmt::Arguments,
    page::PAGE_SHIFT,
    prelude::*, //
};
use queue::layout::log2;

/// Finds out what the adapter can do. `ENODEV` if that is not credible, or too little.
// Inlining the steps of a probe would add their large stack frames up.
#[inline(never)]
pub fn query(
    cmd: &Cmd,
    model: &Model,
    firmware: &Firmware,
    options: &Options,
) -> Result<KBox<Caps>> {
    let reject = |why: Arguments<'_>| {
        dev_err!(cmd, "{}\n", why);
        ENODEV
    };
    warn_of_old_firmware(cmd, model, firmware);
    let mut caps = KBox::new(Caps::default(), GFP_KERNEL)?;
    caps.fw = firmware.info;
    caps.dev = cmd.query(Command::new(Opcode::QUERY_DEV_CAP))?;
    if usize::from(caps.dev.log_min_page_size()) > PAGE_SHIFT {
        return Err(reject(fmt!(
            "the adapter's pages are larger than the kernel's"
        )));
    }
    if !(1..=2).contains(&caps.dev.ports()) {
        return Err(reject(fmt!("firmware reports {} ports", caps.dev.ports())));
    }

    model.boot.decode_caps(&mut caps, cmd.function(), options);
    if let log @ 1.. = options.log_mtt_entries {
        caps.limits.mtts.end = power(log, 31);
    }
    caps.limits
        .validate()
        .map_err(|what| reject(fmt!("firmware offers too few {}", what)))?;
    if u64::from(caps.limits.uars.end) << PAGE_SHIFT
        > cmd.function().resource_len(UAR_BAR.into())?
    {
        return Err(reject(fmt!("the doorbell pages do not fit their BAR")));
    }

    query_ports(cmd, model, &mut caps, options)?;
    if options.ethernet && caps.runs(Protocol::Ethernet) {
        model.boot.choose_steering(&mut caps, options);
    } else if !caps.runs(Protocol::InfiniBand) {
        return Err(reject(fmt!("no InfiniBand port")));
    }

    request_common_tables(&mut caps);
    model.boot.request_tables(&mut caps);
    caps.plan
        .validate()
        .map_err(|size| reject(fmt!("firmware reports a context of {} bytes", size)))?;
    let card = firmware.card_memory.as_ref();
    let space = card.map_or(0..caps.dev.max_icm_size(), |memory| memory.range.clone());
    caps.plan
        .place(space)
        .map_err(|_| reject(fmt!("the tables do not fit the context memory")))?;
    model.boot.divide_tables(&mut caps.plan);
    Ok(caps)
}

fn query_ports(cmd: &Cmd, model: &Model, caps: &mut Caps, options: &Options) -> Result {
    let mut types = options.port_types;
    // Where both ports must run one protocol, the first that is named counts for both.
    let fixed = types
        .into_iter()
        .find(|it| matches!(it, PortType::Fixed(_)));
    if let Some(fixed) = fixed.filter(|_| !caps.dev.mixed_ports()) {
        types = [fixed; 2];
    }
    let ports = (1..=caps.dev.ports()).zip(&mut caps.ports);
    for (((number, port), wanted), mtu) in ports.zip(types).zip(options.port_mtus) {
        *port = model.port.query(cmd, &caps.dev, number, wanted)?;
        (port.mtu, port.macs) = (port.mtu.min(mtu), port.macs.min(options.max_macs));
        if port.ethernet && options.ethernet && caps.dev.roce() {
            (port.roce, port.pkeys) = (true, 1);
        }
        if port.ethernet && !options.ethernet {
            dev_notice!(cmd, "port {} is an Ethernet port, and stays down\n", number);
        }
    }
    Ok(())
}

fn warn_of_old_firmware(cmd: &Cmd, model: &Model, Firmware { info, .. }: &Firmware) {
    let [major, minor, subminor] = model.final_firmware;
    if [info.major(), info.minor(), info.subminor()] < model.final_firmware {
        dev_warn!(
            cmd,
            "firmware {}.{}.{} is old; if the adapter misbehaves, update it to {}.{}.{}\n",
            info.major(),
            info.minor(),
            info.subminor(),
            major,
            minor,
            subminor
        );
    }
}

fn request_common_tables(
    Caps {
        dev, limits, plan, ..
    }: &mut Caps,
) {
    let srqs = if dev.srq() { limits.srqs.end } else { 0 };
    plan.request(Kind::Qp, dev.qp_entry_size(), limits.qps.end);
    plan.request(Kind::AltPath, dev.alt_entry_size(), limits.qps.end);
    plan.request(Kind::Srq, dev.srq_entry_size(), srqs);
    plan.request(Kind::Cq, dev.cq_entry_size(), limits.cqs.end);
    plan.request(Kind::Eq, dev.eq_entry_size(), limits.eqs.end);
    plan.request(Kind::Mtt, Mtt::SIZE as u32, limits.mtts.end);
    plan.request(Kind::Mcg, limits.mcg_entry_size, limits.mcgs);
}

/// The fields of INIT_HCA that all chips have.
pub(crate) fn init_hca(Caps { limits, plan, .. }: &Caps) -> InitHca {
    InitHca::zeroed()
        .with_big_endian_host(cfg!(target_endian = "big"))
        .with_address_vector_port_check(true)
        .with_qp_base(plan[Kind::Qp].base)
        .with_log_qps(plan[Kind::Qp].log_count())
        .with_srq_base(plan[Kind::Srq].base)
        .with_log_srqs(plan[Kind::Srq].log_count())
        .with_cq_base(plan[Kind::Cq].base)
        .with_log_cqs(plan[Kind::Cq].log_count())
        .with_alt_base(plan[Kind::AltPath].base)
        .with_eq_base(plan[Kind::Eq].base)
        .with_log_eqs(plan[Kind::Eq].log_count())
        .with_responder_base(plan[Kind::Rdmarc].base)
        .with_group_base(plan[Kind::Mcg].base)
        .with_log_group_entry_size(log2(limits.mcg_entry_size))
        .with_log_groups(plan[Kind::Mcg].log_count())
        .with_mpt_base(plan[Kind::Mpt].base)
        .with_log_mpts(plan[Kind::Mpt].log_count())
        .with_mtt_base(plan[Kind::Mtt].base)
}
