//! `kdelay send --file` with CSV, and the summary of either format.

mod cli_support;

use cli_support::{Dev, Ran, Run, column, kdelay};
use kdelay_testkit::scratch_dir;
use serde_json::json;

fn dry_run(input: &str) -> Ran {
    kdelay("send --dry-run -t t --max-delay 99999d -f -").feed(input.as_bytes())
}

#[test]
fn a_spreadsheet_reads_like_the_same_json_lines_however_it_was_saved() {
    let lines = r#"{"id": "007", "until": "2040-01-05T09:00Z", "max_late": "1h", "tags": ["a", "b"], "value": "x, \"y\"; z"}
        {"id": "é", "until": 2209366800000, "tags": "a", "headers": {"lang": "de"}}"#;
    let expected = dry_run(lines).exits(0).lines();
    let clean = "id|until|max_late|tags|value|headers\n\
                 007|2040-01-05T09:00Z|1h|\"a, b\"|\"x, \"\"y\"\"; z\"|\n\
                 é|2209366800000||a||\"{\"\"lang\"\": \"\"de\"\"}\"\n";
    let commas = clean.replace('|', ",");
    let headings = |headings: &str| format!("{headings}\n{}", commas.split_once('\n').unwrap().1);
    for saved in [
        commas.clone(),
        commas.trim_end().to_owned(),
        clean.replace('|', ";"),
        clean.replace('|', "\t"),
        format!("\u{feff}{}", clean.replace('|', ";").replace('\n', "\r\n")),
        format!("sep=;\n{}", clean.replace('|', ";")),
        format!("\n,,,\n{}", commas.replace('\n', "\n\n, ,\n")),
        commas.replace('\n', ",,\n"),
        commas.replace("00000,", "00000.0,").replace("\"a, b\"", "\"[\"\"a\"\", \"\"b\"\"]\""),
        headings(" ID , Until,Max Late,TAGS,\"Value\",headers"),
        headings("delay-id,delay_until,maxLate,tags,value,headers"),
    ] {
        assert_eq!(dry_run(&saved).exits(0).lines(), expected, "{saved:?}");
    }
}

#[test]
fn the_flags_fill_empty_cells_and_add_their_tags() {
    let dir = scratch_dir();
    let file = dir.path().join("Mail.CSV");
    std::fs::write(&file, "tag,tag,value\n\"a,b\",all,\n,,own\n").unwrap();
    let mut send = kdelay("send --dry-run -t t --for 1h --tag all --value shared -f");
    let lines = send.arg(&file).run().exits(0).lines();
    assert_eq!(column(&lines, "value"), ["shared", "own"]);
    let [target, delay] = [["delay-target", "t"], ["delay-for", "1h"]];
    assert_eq!(
        lines[0]["headers"],
        json!([target, delay, ["delay-tag", "all"], ["delay-tag", "a,b"]])
    );
    assert_eq!(lines[1]["headers"], json!([target, delay, ["delay-tag", "all"]]));
}

#[test]
fn the_zone_flag_goes_only_to_the_rows_that_can_use_it() {
    let table = b"for,until\n1h,\n1mo,\n,2040-01-05 09:00\n";
    let lines = kdelay("send --dry-run -t t --max-delay 99999d --zone UTC -f -")
        .feed(table)
        .exits(0)
        .lines();
    let has_zone = lines.iter().map(|line| line["headers"].to_string().contains("delay-zone"));
    assert_eq!(Vec::from_iter(has_zone), [false, true, true]);
}

#[test]
fn what_is_wrong_is_named_by_the_row_that_a_spreadsheet_shows() {
    let rows = "until,value\r\n\r\n2040-01-05T09:00Z,\"two\r\nlines\"\r\n\n5/1/2040 09:00,b\r\n";
    for (input, cause) in [
        (rows, "row 5: delay-until \"5/1/2040 09:00\""),
        (rows, "nothing was sent: 1 of 2 rows are bad"),
        ("for,vaule\n1h,a\n", "row 1: \"vaule\" is not a column"),
        ("for,Value,value\n1h,a,b\n", "two columns are named value"),
        ("for,value\n1h,Hello, Ann\n", "row 2: cell 3 is in no named column"),
        ("for,headers\n1h,lang=de\n", "row 2: headers is not a JSON object"),
        ("for,value\n1h,a\n1h,\"b\n1h,c\n", "row 3 opens a quote that is never closed"),
        ("for, value\n1h, \"Hello, Ann\"\n", "row 2 has a space before an opening quote"),
        (
            "until,value\n2.20937E+12,a\n",
            "row 2: until is 2.20937E+12, a time that the spreadsheet has rounded",
        ),
        ("for,value\r1h,a\r", "carriage return"),
    ] {
        assert_eq!(dry_run(input).exits(1).says(cause).out, "");
    }
    let latin_1 = b"for,value\n1h,caf\xe9\n";
    kdelay("send --dry-run -t t -f -").feed(latin_1).exits(1).says("row 2 is not UTF-8");
}

#[test]
fn the_summary_gives_the_due_times_and_warns_of_likely_mistakes() {
    let dev = Dev::start("--topic t,u");
    let table = "id,target,until\n\
                 a,t,2030-01-05T09:00Z\n\
                 a,u,2020-01-05T09:00Z\n\
                 a,t,2030-01-07T09:00Z\n\
                 b,typo,2030-01-06T09:00Z\n";
    let as_json = |row: &str| {
        let cells = Vec::from_iter(row.split(','));
        json!({"id": cells[0], "target": cells[1], "until": cells[2]}).to_string()
    };
    let lines: String = table.lines().skip(1).map(|row| format!("\n{}", as_json(row))).collect();
    for (line, input, unit) in
        [("send --dry-run -f -", &*lines, "line"), ("send -f -", table, "row")]
    {
        let ran = dev.cli(line).feed(input.as_bytes()).exits(0);
        assert_eq!(ran.err.matches("warning").count(), 3, "{}", ran.err);
        ran.says(&format!("{unit}s 2, 4: the id \"a\" is repeated"))
            .says(&format!("{unit} 3: the time is in the past"))
            .says(&format!("{unit} 5: the target typo does not exist"))
            .says("first due 2020-01-05T09:00:00.000Z")
            .says("last due 2030-01-07T09:00:00.000Z");
    }
    let clean = dev.cli("send -t t --json -f -").feed(b"until\n1893834000000\n").exits(0);
    let due = 1_893_834_000_000_u64;
    assert_eq!(clean.lines(), [json!({"sent": 1, "failed": 0, "first_due": due, "last_due": due})]);
    assert_eq!(clean.err, "");
    dry_run("id,every,until\na,1d,2040-01-05T09:00Z\n").exits(0).says("row 2: in a series `until`");
}
