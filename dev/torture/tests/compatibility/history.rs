//! A history shuts no release out, and a purge lets the first one back in.

use serde_json::Value;

use crate::dq::Dq;

pub(crate) fn work_beside_the_old_release(old: &Dq, new: &Dq) {
    old.one("send kept job --id by-new");
    new.run("listen kept --history 1h --count 1 --for 60s");
    old.one("send kept job --id by-old");
    assert_eq!(old.one("listen kept --count 1 --for 60s")["id"], "by-old");
    assert_eq!(new.one("history kept")["id"], "by-new");

    new.one("send kept job --group g --after 1h");
    old.refusal("send kept job");
    new.one("purge kept --yes");
    old.one("send kept job --id again");
    assert_eq!(old.one("listen kept --count 1 --for 60s")["id"], "again");
    assert_eq!(new.run("history kept"), Vec::<Value>::new());
}
