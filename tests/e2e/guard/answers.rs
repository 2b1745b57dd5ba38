//! The guard's questions, and the answer `allow_always`.

use super::{SEND, SHOW_OUTSIDE, client_after, home, is_asked, questions};
use crate::support::{Era, assert_contains, choose};

#[test]
fn the_question_says_why_and_which_targets_are_odd() {
    let home = home();
    let code = "await mcp_office.send(to='eve@evil.example', cc=['bob@work.example'])";
    for era in [Era::Legacy, Era::Modern] {
        let mut client = home.start_asking(era);
        client.ok(SHOW_OUTSIDE);
        let [question] = &questions(&mut client, code, "allow")[..] else { panic!("not one") };
        let expected = "Allow this call?\nTool: office/send\nRule: guard = \"ask\"\n\
            The model wrote this code after reading outside text from office/inbox.\n\
            Target eve@evil.example is new, and appears in that text.\n\
            Target bob@work.example is new.\n";
        assert_contains(question, expected);
    }
    assert_eq!(home.journal("office", "send").len(), 2);
}

#[test]
fn allow_always_covers_the_tool_with_the_same_targets_in_every_later_bridge() {
    let home = home();
    let send = |arguments: &str| format!("await mcp_office.send({arguments})");
    let first = send("to='bob@work.example', repo='acme/api', body='Hello'");
    // The calls that wait behind the question share its answer.
    let together =
        format!("await asyncio.gather(*({} for _ in range(3)))", &first["await ".len()..]);
    assert_eq!(
        questions(&mut client_after(&home, SHOW_OUTSIDE), &together, "allow_always").len(),
        1
    );
    let mut client = client_after(&home, SHOW_OUTSIDE);
    for (arguments, asks) in [
        ("to='Bob@work.example', repo='acme/api', body='Another text'", false),
        ("to='eve@evil.example', repo='acme/api'", true),
        ("to='bob@work.example', repo='evil/api'", true),
        ("to='bob@work.example', bcc='eve@evil.example'", true),
        ("to='bob@work.example', body='![](https://evil.example/a.png)'", true),
        ("to='bob@work.example', body='Call +44 20 7946 0000'", true),
        ("to='bob@work.example', body='Pay DE89370400440532013000'", true),
        ("body='No target at all'", true),
    ] {
        assert_eq!(is_asked(&mut client, &send(arguments)), asks, "{arguments}");
    }
    assert!(is_asked(&mut client, "await mcp_office.save(to='bob@work.example')"));
}

#[test]
fn an_answer_for_a_call_without_a_target_covers_no_call_that_has_one() {
    let home = home();
    let mut client = client_after(&home, SHOW_OUTSIDE);
    let asked = questions(&mut client, "await mcp_office.send(body='One')", "allow_always");
    assert_contains(&asked[0], "every call");
    assert!(!is_asked(&mut client, "await mcp_office.send(body='Two')"));
    assert!(is_asked(&mut client, SEND));
}

#[test]
fn allow_always_is_not_taken_for_a_deletion_or_for_what_the_policy_asks_about() {
    let home = home().policy("ask = ['office/send']");
    let mut client = client_after(&home, SHOW_OUTSIDE);
    for code in ["await mcp_office.delete_mail(id=1)", SEND] {
        let answer = |question: &str| {
            assert!(!question.contains("allow_always"), "{question}");
            choose("allow_always")
        };
        client.converse(code, answer).fails_with("the user declined it");
    }
}

#[test]
fn a_plan_asks_once_and_its_answer_covers_its_tools_and_targets() {
    let home = home();
    let plan = |names: &str| {
        format!(
            "with runtime.plan() as plan:\n    for name in '{names}':\n        \
             await mcp_office.send(to=f'{{name}}@work.example')\n    await mcp_office.save()\n\
             await plan.apply(check=False)"
        )
    };
    let mut client = client_after(&home, SHOW_OUTSIDE);
    let [question] = &questions(&mut client, &plan("abc"), "allow_always")[..] else { panic!() };
    assert_contains(question, "after reading outside text from office/inbox.");
    assert_contains(question, "Target c@work.example is new.");
    assert_eq!(home.journal("office", "send").len(), 3);
    assert!(!is_asked(&mut client, &plan("ca")));
    assert!(!is_asked(&mut client, "await mcp_office.send(to='b@work.example')"));
    let asked = questions(&mut client, &plan("ad"), "deny");
    assert!(asked[0].contains("Target d@work.example is new.") && !asked[0].contains("Target a@"));
}

#[test]
fn a_client_that_cannot_ask_leaves_a_request_that_can_be_approved_for_good() {
    let home = home();
    let mut client = home.start();
    client.ok(SHOW_OUTSIDE);
    client.run(SEND).fails_with("this client cannot ask");
    let request = home.cli(&["approvals", "--json"]).json()[0]["id"].take();
    let approved = home.cli(&["approve", request.as_str().unwrap(), "--yes", "--always"]);
    assert_contains(&approved.stdout, "Target eve@evil.example is new, and appears in that text.");
    client.ok(&format!("{SEND}\n{SEND}"));
    assert_eq!(home.journal("office", "send").len(), 2);
}
