      *> Adds a month's interest to each account on standard input.
      *> It does not depend on Kafka or Weir.
       IDENTIFICATION DIVISION.
       PROGRAM-ID. MONTHLY-INTEREST.

       ENVIRONMENT DIVISION.
       INPUT-OUTPUT SECTION.
       FILE-CONTROL.
           SELECT ACCOUNTS ASSIGN TO "/dev/stdin"
               ORGANIZATION IS SEQUENTIAL.

       DATA DIVISION.
       FILE SECTION.
       FD  ACCOUNTS.
       COPY "account.cpy".

       WORKING-STORAGE SECTION.
       COPY "posting.cpy".
       01  INPUT-STATE             PIC X VALUE "R".
           88  NO-MORE-ACCOUNTS    VALUE "E".

       PROCEDURE DIVISION.
       MAIN.
           OPEN INPUT ACCOUNTS
           PERFORM UNTIL NO-MORE-ACCOUNTS
               READ ACCOUNTS
                   AT END SET NO-MORE-ACCOUNTS TO TRUE
                   NOT AT END PERFORM POST-INTEREST
               END-READ
           END-PERFORM
           CLOSE ACCOUNTS
           STOP RUN.

       POST-INTEREST.
           IF ACCOUNT-NUMBER OF ACCOUNT = SPACES
               DISPLAY "THE ACCOUNT NUMBER IS BLANK" UPON SYSERR
               CLOSE ACCOUNTS
               STOP RUN RETURNING 65
           END-IF
           MOVE ACCOUNT-NUMBER OF ACCOUNT TO ACCOUNT-NUMBER OF POSTING
           COMPUTE INTEREST ROUNDED = BALANCE * YEARLY-RATE / 1200
           COMPUTE NEW-BALANCE = BALANCE + INTEREST
           DISPLAY POSTING WITH NO ADVANCING
           CALL "fflush" USING OMITTED.
