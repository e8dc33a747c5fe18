// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How our own provider is loaded, and how it gets on with libmlx4.

use anyhow::{ensure, Result};

use super::Scenario;
use crate::fabric::Fabric;
use crate::setup::Setup;

pub fn scenarios() -> Vec<Scenario> {
    let ours = |name, body: fn(&Fabric) -> Result<()>| {
        Scenario::new(name, body)
            .local()
            .when(Setup::has_our_provider)
    };
    vec![
        ours("user_provider_in_use", in_use).core().on_either_port(),
        ours("user_direct_verbs", direct_verbs)
            .when(Setup::is_connectx)
            .when(Setup::is_stock)
            .slow(),
    ]
}

/// Or else a provider that failed to load would pass on the strength of the stock one.
fn in_use(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    let library = guest.run("verbs-check provider")?;
    ensure!(
        library.contains("/lab/libmlxrs"),
        "the device belongs to {library}"
    );
    let printed = guest.run("ibv_devinfo 2>&1 >/dev/null")?;
    ensure!(printed.is_empty(), "it printed: {printed}");
    Ok(())
}

fn direct_verbs(fabric: &Fabric) -> Result<()> {
    const EOPNOTSUPP: &str = "95";
    let answers = fabric.guest(0).run(
        "cd $(mktemp -d) && gcc -fPIC -c /lab/direct-verbs.c &&
        gcc -o linked direct-verbs.o -lmlx4 -libverbs && gcc -shared -o plug-in.so direct-verbs.o -lmlx4 -libverbs &&
        gcc -DLOADER -o loader /lab/direct-verbs.c -libverbs && ./linked && ./loader",
    )?;
    ensure!(
        answers.lines().eq(["0", EOPNOTSUPP]),
        "a linked program and a plug-in got {answers}"
    );
    Ok(())
}
