// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP attributes with more bits than their fields have, as old programs pass them.

use anyhow::{ensure, Context, Result};

use crate::rig::{self, Link};
use crate::verbs::{sys, QpAttr};

/// What a query gives for a QP that was connected with `adjust`ed attributes, and has been used.
fn read_back(adjust: impl FnOnce(&mut QpAttr)) -> Result<[u32; 8]> {
    let spec = rig::spec(&rig::open()?, 4, 4)?;
    let link = Link::of(&spec, sys::IBV_QPT_RC, |attr, _| {
        (attr.retry_cnt, attr.rnr_retry) = (2, 2);
        (attr.timeout, attr.min_rnr_timer) = (18, 2);
        adjust(attr);
    })?;
    link.exchange(1)?;
    let attr = link.requester.query()?;
    Ok([
        attr.retry_cnt.into(),
        attr.rnr_retry.into(),
        attr.timeout.into(),
        attr.min_rnr_timer.into(),
        attr.max_rd_atomic.into(),
        attr.max_dest_rd_atomic.into(),
        attr.qp_access_flags,
        attr.path_mtu,
    ])
}

pub fn wide_retry_count() -> Result<()> {
    let [count, ..] = read_back(|attr| attr.retry_cnt = 10)?;
    ensure!(count == 2, "a retry count of 10 reads back as {count}");
    Ok(())
}

/// The C drivers let the extra bits into the next field.
pub fn wide_fields() -> Result<()> {
    type Widening = fn(&mut QpAttr);
    let plain = read_back(|_| ())?;
    let widenings: [(&str, Widening); 4] = [
        ("retry_cnt", |attr| attr.retry_cnt |= !7),
        ("rnr_retry", |attr| attr.rnr_retry |= !7),
        ("timeout", |attr| attr.timeout |= !31),
        ("min_rnr_timer", |attr| attr.min_rnr_timer |= !31),
    ];
    for (field, widen) in widenings {
        let wide = read_back(widen).context(field)?;
        ensure!(
            wide == plain,
            "a wide {field} gives {wide:?}, not {plain:?}"
        );
    }
    Ok(())
}
