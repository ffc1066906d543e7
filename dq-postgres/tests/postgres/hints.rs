//! Which hints are left out.

use std::time::Duration;

use dq_postgres::Store;
use dq_postgres::store::{Hint, PutResult, Remove, Shelf, When};

use crate::support::*;

#[tokio::test]
async fn a_hint_is_left_out_only_behind_a_row_that_has_yet_to_fall_due() {
    let (store, _) = fresh().await;
    put_all(&store, &[message("overdue", past(0))]).await;
    let mut hints = watch(&store).await;
    let send = async |name, due| {
        let mut put = message(name, past(0));
        put.due = due;
        match store.put(&topic(), &[put]).await.unwrap().value[..] {
            [PutResult::Created { due }] => due,
            ref other => panic!("{other:?}"),
        }
    };
    let first = send("first", When::After(Duration::from_secs(9))).await;
    send("behind", When::At(first + Duration::from_millis(2))).await;
    send("level", When::At(first)).await;
    store.remove(&topic(), Shelf::Live, &[Remove::new(id("first")), Remove::new(id("level"))]).await.unwrap();
    let last = send("last", When::At(first + Duration::from_millis(1))).await;

    let mut heard = Vec::new();
    while heard.last() != Some(&last) {
        match next_hint(&mut hints).await {
            Hint::Due(due) if due >= first => heard.push(due),
            _ => {}
        }
    }
    assert_eq!(heard, [first, first, last]);
}
