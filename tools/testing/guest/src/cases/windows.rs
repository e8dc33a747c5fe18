// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows.

use std::sync::Arc;

use anyhow::{bail, ensure, Context, Result};
use nix::errno::Errno;

use crate::pattern::pattern;
use crate::rig::{self, expect, expect_success, Link};
use crate::verbs::{sys, Mr, Operation, Pd, Sge, View, Window};

const LEN: usize = 300;
const OFFSET: usize = 5000;

/// A region that peers reach only through a window.
fn region(pd: &Arc<Pd>) -> Result<Mr> {
    let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_MW_BIND;
    Ok(Mr::with_access(pd, 2 * OFFSET, access)?)
}

fn view(region: &Mr) -> View<'_> {
    View {
        region,
        offset: OFFSET,
        len: LEN,
        access: sys::IBV_ACCESS_REMOTE_WRITE,
    }
}

fn bind(link: &Link, window: &mut Window, view: View<'_>) -> Result<Sge> {
    window.bind(&link.responder, 1, view)?;
    expect_success(&link.send_cq, 1, sys::IBV_WC_BIND_MW)?;
    Ok(view.remote(window.key()))
}

fn write_through(pd: &Arc<Pd>, link: &Link, region: &Mr, remote: Sge) -> Result<()> {
    let (source, data) = (Mr::new(pd, LEN)?, pattern(remote.lkey.into(), LEN));
    source.write(0, &data);
    link.requester
        .post(2, Operation::Write(remote), &[source.local(0..LEN)])?;
    expect_success(&link.send_cq, 2, sys::IBV_WC_RDMA_WRITE)?;
    ensure!(region.read(OFFSET..OFFSET + LEN) == data, "corrupt data");
    Ok(())
}

fn expect_denied(pd: &Arc<Pd>, operation: Operation<'_>) -> Result<()> {
    let local = Mr::new(pd, LEN)?;
    rig::expect_failure(
        pd,
        operation,
        local.local(0..LEN),
        sys::IBV_WC_REM_ACCESS_ERR,
    )
}

pub fn window_type_1() -> Result<()> {
    let pd = rig::open()?;
    let (link, region) = (Link::new(&pd)?, region(&pd)?);
    let mut window = Window::new(&pd, sys::IBV_MW_TYPE_1)?;
    let view = view(&region);
    expect_denied(&pd, Operation::Write(view.remote(window.key()))).context("before a bind")?;

    let first = bind(&link, &mut window, view)?;
    write_through(&pd, &Link::new(&pd)?, &region, first)?;
    let beyond = Sge {
        addr: first.addr + 1,
        ..first
    };
    expect_denied(&pd, Operation::Write(beyond)).context("past the end")?;
    expect_denied(&pd, Operation::Read(first)).context("a read")?;

    let second = bind(&link, &mut window, view)?;
    write_through(&pd, &link, &region, second)?;
    expect_denied(&pd, Operation::Write(first)).context("the earlier key")?;

    let unbound = bind(&link, &mut window, View { len: 0, ..view })?;
    expect_denied(&pd, Operation::Write(view.remote(unbound.lkey))).context("after unbinding")?;

    let unbindable = Mr::new(&pd, 2 * OFFSET)?;
    window.bind(
        &link.responder,
        3,
        View {
            region: &unbindable,
            ..view
        },
    )?;
    expect(&link.send_cq, 3, sys::IBV_WC_MW_BIND_ERR).map(drop)
}

pub fn window_type_2() -> Result<()> {
    let pd = rig::open()?;
    let (link, region) = (Link::new(&pd)?, region(&pd)?);
    let (window, view) = (&Window::new(&pd, sys::IBV_MW_TYPE_2)?, view(&region));
    let bind = |tag| {
        let key = (window.key() & !0xff) | tag;
        link.responder
            .post(1, Operation::Bind { window, key, view }, &[])?;
        expect_success(&link.send_cq, 1, sys::IBV_WC_BIND_MW)?;
        write_through(&pd, &link, &region, view.remote(key)).map(|()| key)
    };

    let key = bind(0x11)?;
    expect_denied(&pd, Operation::Write(view.remote(key))).context("another QP")?;
    link.responder.post(3, Operation::Invalidate(key), &[])?;
    expect_success(&link.send_cq, 3, sys::IBV_WC_LOCAL_INV)?;

    let key = bind(0x22)?;
    link.responder.receive(4, &[])?;
    link.requester
        .post(5, Operation::SendWithInvalidate(key), &[])?;
    expect_success(&link.send_cq, 5, sys::IBV_WC_SEND)?;
    let wc = expect_success(&link.recv_cq, 4, sys::IBV_WC_RECV)?;
    ensure!(wc.invalidated == Some(key), "{wc:?}");

    let write = Operation::Write(view.remote(key));
    link.requester.post(6, write, &[region.local(0..LEN)])?;
    expect(&link.send_cq, 6, sys::IBV_WC_REM_ACCESS_ERR).map(drop)
}

pub fn window_holds_region() -> Result<()> {
    let pd = rig::open()?;
    let link = Link::new(&pd)?;
    let mut window = Window::new(&pd, sys::IBV_MW_TYPE_1)?;
    let held = region(&pd)?;
    let remote = bind(&link, &mut window, view(&held))?;

    let Err((held, errno)) = held.deregister() else {
        bail!("a region with a window was deregistered");
    };
    ensure!(errno == Errno::EBUSY, "deregistering gave {errno}");
    write_through(&pd, &link, &held, remote)?;

    // Moving the window frees the first region.
    let abandoned = region(&pd)?;
    bind(&link, &mut window, view(&abandoned))?;
    held.deregister().map_err(|(_, errno)| errno)?;
    // At exit the kernel tries the newer object first, and warns unless it gets rid of both.
    std::mem::forget((window, abandoned));
    Ok(())
}
