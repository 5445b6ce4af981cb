//! Levers on targets, and dead letters.

use kdelay_testkit::{Cluster, Record, Scenario, unique_name};

use crate::browser::{Browser, PATIENCE};
use crate::cli_support::{BINARY, Dev};
use crate::schedule;

#[test]
fn a_target_is_paused_limited_and_redirected() {
    let dev = Dev::start("--topic orders,spare");
    schedule(&dev, "later", "orders", "1h");
    dev.api.wait_for_pending(1);
    let browser = Browser::open(&format!("{}/#view=targets", dev.api.url));
    browser.click("#targets button", "Pause");
    browser.sees("#action-text", "orders has 1 pending message");
    browser.confirm("Pause", "Paused.");
    browser.sees("#targets", "orders paused");
    schedule(&dev, "held", "orders", "1ms");
    browser.click("nav a", "Overview");
    browser.sees("#findings", "orders is paused Its oldest due message has waited");
    browser.click("#findings a", "orders");

    browser.click("#targets button", "Limit");
    browser.fill("dialog input", "2.5");
    browser.confirm("Limit to 2.5 a second", "Limited.");
    browser.click("#targets button", "Redirect");
    browser.fill("dialog input", "spare");
    browser.confirm("Redirect", "Redirected.");
    browser.sees("#targets", "2.5/s spare");
    assert_eq!(dev.api.get("/stats")["counters"]["delivered"], 0);
    browser.click("#targets button", "Resume");
    browser.confirm("Resume", "Resumed.");
    assert_eq!(dev.collect("spare").wait_for(1, PATIENCE)[0].value_text(), "held");
    browser.click("#targets button", "Limit");
    browser.fill("dialog input", "");
    browser.confirm("Remove the limit", "Removed.");

    browser.click("nav a", "Cluster");
    browser.click("#instances button", "Advance");
    browser.fill("dialog input", "2h");
    browser.confirm("Advance by 2h", "It is now");
    dev.api.wait_for_pending(0);
}

#[test]
fn dead_letters_are_resent_and_discarded_in_bulk_and_a_refusal_says_why() {
    let (scene, target) = (Scenario::new(BINARY, Cluster::shared(), 1), unique_name("late"));
    let service = scene.service().args(["--target-grace", "100ms"]).start();
    scene.producer.send_all(
        (0..1_200).map(|n| scene.request(&target, "0s").header("delay-id", format!("id-{n}"))),
    );
    scene.dead_letters().wait_for_count(1_200, PATIENCE);
    scene.producer.send(Record::to(&scene.intake).header("delay-for", "soon"));
    let browser = Browser::open(&format!("{}/#find=id-7", service.url()));
    browser.click("nav a", "Schedule");
    browser.fill("[name=target]", &target);
    browser.fill("[name=when]", "1h");
    browser.sees("#preview", "does not exist");
    browser.click("nav a", "Overview");
    browser.sees("#open-letters", "1,201 dead letters");
    browser.go("find=id-7");
    browser.click("#trace a", "target-missing");
    browser.click("#dead [type=checkbox]", "");
    browser.click("#dead button", "Resend 1 selected");
    browser.sees("#action-text", "is still missing");
    assert_eq!(browser.text("#action-run"), "");
    browser.click("#action-close", "");

    scene.admin.create_topic(&target, 1);
    browser.click("#dead button", "Resend 1 selected");
    browser.confirm("Resend 1 dead letter", "Resent 1 dead letter.");
    browser.reload();
    browser.sees("#dead", "target-missing resent");
    browser.click("#dead a", "id-7");
    browser.sees("#trace", "resent");
    browser.sees("#trace", "delivered");

    browser.click("nav a", "Dead letters");
    browser.sees("#dead-counts", "target-missing 1,199 1 0");
    browser.click("#dead a", "Next page");
    browser.sees("#dead", "id-1160");
    browser.click("#dead button", "Resend all that match");
    browser.sees("#action-text", "There is no filter");
    browser.sees("#action-text", "1 refused: 1 × it was refused as invalid");
    browser.confirm("Resend 1,199 dead letters", "Resent 1,199 dead letters.");
    scene.kafka.collect(&[&target]).exactly(1_200);
    browser.click("#dead-counts a", "invalid-request");
    browser.click("#dead button", "Discard all that match");
    browser.sees("#action-text", "Reason invalid-request");
    browser.confirm("Discard 1 dead letter", "Discarded 1 dead letter.");
    browser.sees("#dead", "No dead letter matches");
}
