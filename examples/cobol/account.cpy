       01  ACCOUNT.
           05  ACCOUNT-NUMBER      PIC X(15).
           05  BALANCE             PIC S9(9)V99 COMP-3.
           05  YEARLY-RATE         PIC 99V999   COMP-3.
