<mujoco model="dart">
  <!-- Our model of TU Delft's DART (Lyons et al., IEEE IV 2024). Its authors measured the mass,
       the share on the front wheels, the wheelbase, the tracked point (the origin here) and about
       0.36 rad of lock. The rest are round guesses for a 1:10 car that drives all four wheels. -->
  <compiler angle="radian"/>
  <default>
    <default class="wheel">
      <joint axis="0 1 0" armature="0.00005" damping="0.0002"/>
      <geom type="ellipsoid" size="0.033 0.013 0.033" mass="0.04" conaffinity="0"/>
    </default>
    <default class="steering">
      <joint axis="0 0 1" armature="0.0003"/>
    </default>
  </default>
  <worldbody>
    <body name="chassis" pos="0 0 0.033">
      <freejoint/>
      <geom type="box" size="0.12 0.055 0.02" pos="-0.0213 0.01 0.012" mass="1.42" conaffinity="0"/>
      <body name="front_left" pos="0.0585 0.09 0" childclass="wheel">
        <joint name="steering" class="steering"/>
        <joint name="front_left"/>
        <geom/>
      </body>
      <body name="front_right" pos="0.0585 -0.07 0" childclass="wheel">
        <joint name="right_knuckle" class="steering"/>
        <joint name="front_right"/>
        <geom/>
      </body>
      <body name="rear_left" pos="-0.115 0.09 0" childclass="wheel">
        <joint name="rear_left"/>
        <geom/>
      </body>
      <body name="rear_right" pos="-0.115 -0.07 0" childclass="wheel">
        <joint name="rear_right"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <equality>
    <joint joint1="right_knuckle" joint2="steering"/>
  </equality>
  <tendon>
    <fixed name="shaft">
      <joint joint="front_left" coef="0.25"/>
      <joint joint="front_right" coef="0.25"/>
      <joint joint="rear_left" coef="0.25"/>
      <joint joint="rear_right" coef="0.25"/>
    </fixed>
  </tendon>
  <actuator>
    <position joint="steering" kp="8" kv="0.12" ctrlrange="-0.36 0.36"/>
    <!-- The logs never brake, and reach a throttle of 0.79. -->
    <motor name="throttle" tendon="shaft" gear="0.5" ctrlrange="0 0.8"/>
  </actuator>
</mujoco>
