//! Every call, against every fault of every request that it causes.

use std::collections::BTreeSet;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use kdelay_kafka::client::GroupProtocol::{Classic, Consumer};
use kdelay_kafka::client::Stability;
use kdelay_testkit::{ApiKey, Fault, PATIENCE, scaled, seconds};

use crate::fixture::*;
use crate::subjects::{Call, works_again};

const TIMEOUT: Duration = seconds(2);
/// Far more than a busy machine adds, and less than a hang lasts.
const SLACK: Duration = seconds(15);

const LEADER: &[i16] = &[3, 5, 6, 9, 29, 56, 74, 75, 78, 100];
const COORDINATOR: &[i16] = &[14, 15, 16];
const TRANSACTION: &[i16] = &[47, 48, 49, 51, 53, 90, 120];
/// UNKNOWN_SERVER_ERROR, REQUEST_TIMED_OUT, and a code that no broker has yet.
const ANY_REQUEST: &[i16] = &[-1, 7, 9_999];

/// A request, the calls that cause it, and the error codes that Kafka gives for it. The first
/// calls meet all those codes, and the others one. At full scale they meet every code, and those.
type Row = (ApiKey, Vec<Call>, Vec<Call>, Vec<i16>);

fn requests() -> Vec<Row> {
    use Call::*;
    let (stable, any) = (Committed(Stability::Stable), Committed(Stability::Any));
    let connecting = [stable, StableEnds, Send, Read, Join(Classic), Commit];
    let row = |api, first: &[Call], others: &[Call], codes: &[&[i16]]| {
        (api, first.to_vec(), others.to_vec(), [&codes.concat(), ANY_REQUEST].concat())
    };
    vec![
        row(ApiKey::ApiVersions, &[Connect], &connecting, &[&[35, 42, 129]]),
        row(ApiKey::SaslHandshake, &[Connect], &connecting, &[&[33, 34]]),
        row(ApiKey::SaslAuthenticate, &[Connect], &connecting, &[&[34, 58]]),
        row(
            ApiKey::JoinGroup,
            &[Join(Classic)],
            &[],
            &[COORDINATOR, &[22, 23, 24, 25, 26, 27, 30, 79, 81, 82]],
        ),
        row(ApiKey::SyncGroup, &[Join(Classic)], &[], &[COORDINATOR, &[22, 23, 25, 27, 30, 82]]),
        row(ApiKey::Heartbeat, &[Join(Classic)], &[], &[COORDINATOR, &[22, 25, 27, 30, 82]]),
        row(ApiKey::LeaveGroup, &[Leave(Classic)], &[], &[COORDINATOR, &[25, 30, 82]]),
        row(
            ApiKey::ConsumerGroupHeartbeat,
            &[Join(Consumer)],
            &[Leave(Consumer)],
            &[COORDINATOR, &[25, 29, 30, 35, 42, 69, 81, 110, 111, 112]],
        ),
        row(
            ApiKey::FindCoordinator,
            &[stable, Join(Classic), Commit],
            &[any, Join(Consumer)],
            &[&[15, 30, 42, 53]],
        ),
        row(
            ApiKey::Metadata,
            &[DescribeTopics, Ends, DeleteRecords, Send, Read, Join(Classic), Commit],
            &[Connect, BrokerCount, Starts, StableEnds, stable, Pipeline, Join(Consumer)],
            &[&[3, 5, 17, 29, 100]],
        ),
        row(ApiKey::Fetch, &[Read], &[], &[LEADER, &[1, 2, 35, 76, 103]]),
        row(ApiKey::OffsetForLeaderEpoch, &[ReadThroughElection], &[], &[LEADER]),
        row(
            ApiKey::ListOffsets,
            &[Ends],
            &[Starts, StableEnds, ReadRarely],
            &[LEADER, &[35, 42, 43]],
        ),
        row(
            ApiKey::OffsetFetch,
            &[stable, any],
            &[],
            &[COORDINATOR, &[3, 25, 29, 30, 69, 88, 113]],
        ),
        row(ApiKey::DescribeConfigs, &[TopicConfigs], &[], &[&[3, 17, 29, 42]]),
        row(ApiKey::DeleteRecords, &[DeleteRecords], &[], &[&[1, 3, 6, 29, 44, 56]]),
        row(
            ApiKey::CreateTopics,
            &[CreateTopic],
            &[],
            &[&[17, 29, 31, 36, 37, 38, 40, 41, 44, 89]],
        ),
        row(ApiKey::CreatePartitions, &[GrowTopic], &[], &[&[3, 29, 37, 38, 41, 44, 60, 89]]),
        row(
            ApiKey::InitProducerId,
            &[Commit, Send],
            &[],
            &[COORDINATOR, &[31, 47, 50, 51, 53, 90]],
        ),
        row(ApiKey::AddOffsetsToTxn, &[Commit], &[], &[COORDINATOR, TRANSACTION, &[30]]),
        row(
            ApiKey::TxnOffsetCommit,
            &[Commit],
            &[],
            &[COORDINATOR, TRANSACTION, &[3, 12, 22, 25, 27, 28, 29, 30, 82, 113]],
        ),
        row(ApiKey::AddPartitionsToTxn, &[Commit], &[], &[COORDINATOR, TRANSACTION, &[3, 29, 55]]),
        row(
            ApiKey::Produce,
            &[Commit, Send],
            &[Pipeline, Abort],
            &[TRANSACTION, &[2, 3, 5, 6, 10, 17, 18, 19, 20, 29, 32, 45, 46, 56, 59, 87]],
        ),
        row(ApiKey::EndTxn, &[Commit, Abort], &[], &[COORDINATOR, TRANSACTION]),
    ]
}

#[derive(Debug)]
struct Case(Call, ApiKey, Fault);

fn cases() -> Vec<Case> {
    let late = Fault::LateAnswer(TIMEOUT + seconds(1));
    let mut cases = Vec::new();
    for (api, first, others, usual) in requests() {
        for &call in first.iter().chain(&others) {
            let codes = if first.contains(&call) {
                scaled(usual.clone(), (1..=133).chain([-1, 9_999]).collect())
            } else {
                scaled(vec![usual[0]], usual.clone())
            };
            let mut faults = vec![Fault::NoAnswer, late, Fault::DropRequest, Fault::DropResponse];
            faults.extend(codes.iter().copied().map(Fault::Error));
            match api {
                ApiKey::Metadata => {
                    faults.extend([Fault::NoBrokers, Fault::NoLeaders]);
                    faults.extend([129, -1].map(Fault::RequestError));
                }
                ApiKey::Fetch => faults.extend([70, 71, 106, -1].map(Fault::RequestError)),
                ApiKey::OffsetFetch => faults.extend(codes.into_iter().map(Fault::RequestError)),
                _ => {}
            }
            cases.extend(faults.into_iter().map(|fault| Case(call, api, fault)));
        }
    }
    // The slow ones first, so that they do not end alone.
    cases.sort_by_key(|Case(_, _, fault)| !matches!(fault, Fault::NoAnswer | Fault::NoBrokers));
    cases
}

/// The requests in the manual.
fn documented() -> BTreeSet<String> {
    let page = include_str!("../../../../docs/kafka-calls.md");
    let table = page.lines().take_while(|line| !line.starts_with("## "));
    table.filter_map(|line| Some(line.strip_prefix("| `")?.split('`').next()?.into())).collect()
}

fn check(&Case(call, api, fault): &Case, place: &Place) {
    let link = Link::new();
    let mut subject = call.subject(&link, place, Some(fault));
    let is_slow = matches!(fault, Fault::NoAnswer | Fault::LateAnswer(_));
    let injection = link.inject(api, fault, if is_slow { 1 } else { 3 });
    let limit = SLACK
        + match call {
            // Its time-out is its records' own.
            Call::Pipeline => seconds(30),
            // Five calls.
            Call::Commit | Call::Abort => 5 * TIMEOUT,
            _ => TIMEOUT + seconds(3),
        };
    let (deadline, mut timeout) = (Instant::now() + 2 * PATIENCE, TIMEOUT);
    while injection.strikes() == 0 {
        assert!(Instant::now() < deadline, "the request was never sent");
        let began = Instant::now();
        let result = subject.attempt(timeout);
        let took = began.elapsed();
        assert!(took < limit + 5 * (timeout - TIMEOUT), "it took {took:?} to give {result:?}");
        // On a busy machine it may not have got as far as the request.
        timeout += seconds(1);
    }
    drop(injection);
    works_again(&mut *subject);
    subject.audit();
    for (api, _) in proxy().requests(&link.id) {
        assert!(documented().contains(&format!("{api:?}")), "{api:?} is not in the manual");
    }
}

#[test]
fn every_call_ends_in_time_is_never_wrong_and_works_again_after_any_fault() {
    let mut cases = cases();
    // For looking into one failure.
    if let Ok(part) = std::env::var("KDELAY_TEST_CASES") {
        cases.retain(|case| format!("{case:?}").contains(&part));
    }
    assert!(!cases.is_empty());
    println!("{} cases", cases.len());
    side_by_side(&cases, 64, |case, place| {
        // On a very busy machine a member has been seen not to get its partitions back under
        // KIP-848, rarely and for no known cause. Such a case is reported, and must pass next time.
        if case.1 == ApiKey::ConsumerGroupHeartbeat {
            if catch_unwind(AssertUnwindSafe(|| check(case, place))).is_ok() {
                return;
            }
            // Past the test harness, which would hide it.
            writeln!(std::io::stderr(), "WARNING: {case:?} failed, and is tried again").unwrap();
        }
        check(case, place);
    });
}

#[test]
fn every_request_in_the_manual_is_struck() {
    let struck = requests().into_iter().map(|(api, ..)| format!("{api:?}"));
    assert_eq!(BTreeSet::from_iter(struck), documented());
}
